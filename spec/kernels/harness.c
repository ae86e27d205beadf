/* Prints "ok PROCESSOR: CASE" or "not ok PROCESSOR: CASE # WHY" for each, and exits with 1 after a failure.
   An argument picks the cases whose names contain it. */
#include "harness.h"

#include "base/half.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_CASES = 256 };

typedef struct mapping {
  struct mapping *previous;
  size_t bytes;
} mapping;

static struct {
  const char *name;
  case_function *run;
} cases[MAX_CASES];
static int case_count;

/* The case that is running. */
static struct {
  jmp_buf end;
  char subject[200], failure[400];
  mapping *memory;
  uint64_t random;
} current;

void register_case(const char *name, case_function *run) {
  if (case_count == MAX_CASES) __builtin_trap();
  cases[case_count].name = name;
  cases[case_count++].run = run;
}

void describe(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current.subject, sizeof current.subject, format, arguments);
  va_end(arguments);
}

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current.failure, sizeof current.failure, format, arguments);
  va_end(arguments);
  longjmp(current.end, 1);
}

static bool near(double actual, double expected, double tolerance) {
  if (!isfinite(expected)) return actual == expected || (isnan(actual) && isnan(expected));
  return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

void expect_near(double actual, double expected, double tolerance) {
  if (!near(actual, expected, tolerance)) fail("got %.9g, not %.9g", actual, expected);
}

void expect_all_near(const float *actual, const float *expected, int64_t count, double tolerance) {
  for (int64_t i = 0; i < count; i++)
    if (!near(actual[i], expected[i], tolerance))
      fail("element %ld is %.9g, not %.9g", (long)i, actual[i], expected[i]);
}

void *allocate(size_t bytes) {
  size_t page = sysconf(_SC_PAGESIZE), usable = (sizeof(mapping) + bytes + page - 1) / page * page;
  char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + usable, page, PROT_NONE) != 0) fail("out of memory");
  *(mapping *)start = (mapping){current.memory, usable + page};
  current.memory = (mapping *)start;
  return memset(start + usable - bytes, 0xff, bytes);
}

static void free_since(const mapping *mark) {
  while (current.memory != mark) {
    mapping *last = current.memory;
    current.memory = last->previous;
    munmap(last, last->bytes);
  }
}

lt_tensor new_tensor(lt_dtype dtype, int rank, const int64_t *shape) {
  lt_tensor tensor = {.dtype = dtype, .rank = rank};
  memcpy(tensor.shape, shape, rank * sizeof *shape);
  lt_tensor_make_dense(&tensor);
  tensor.data = allocate(lt_tensor_count(&tensor) * lt_dtype_size(dtype));
  return tensor;
}

float random_float(void) {
  current.random = current.random * 6364136223846793005U + 1442695040888963407U;
  return (float)(current.random >> 40) * 0x1p-23F - 1;
}

lt_tensor randomized(lt_tensor tensor) {
  for (int64_t i = 0, count = lt_tensor_count(&tensor); i < count; i++)
    if (tensor.dtype == LT_FLOAT32)
      ((float *)tensor.data)[i] = random_float();
    else
      ((uint16_t *)tensor.data)[i] =
          (tensor.dtype == LT_FLOAT16 ? lt_float_to_float16 : lt_float_to_bfloat16)(random_float());
  return tensor;
}

void run_op(const lt_cpu *cpu, const lt_op *op, lt_call call) {
  lt_fault fault = {0};
  lt_error error;
  call.cpu = cpu, call.fault = &fault;
  if (op->prepare(&call, &error) != LT_OK) fail("%s: %s", op->name, error.message);
  const mapping *mark = current.memory;
  call.shared = allocate(lt_round_up((int64_t)call.shared_bytes, 64));
  void *scratch = allocate(lt_round_up((int64_t)call.scratch_bytes, 64));
  for (int phase = 0; phase < LT_MAX_PHASES; phase++) {
    for (int64_t tile = call.tiles[phase] - 1; tile >= 0; tile--) op->run_tile(&call, phase, tile, scratch);
    if (fault.raised) fail("%s: %s", op->name, fault.error.message);
  }
  free_since(mark);
}

static bool passes(case_function *run, const lt_cpu *cpu) {
  current.subject[0] = '\0', current.random = 1;
  if (setjmp(current.end)) return false;
  run(cpu);
  return true;
}

static int run_cases(lt_cpu cpu, const char *filter) {
  int failures = 0;
  for (int i = 0; i < case_count; i++) {
    if (!strstr(cases[i].name, filter)) continue;
    bool passed = passes(cases[i].run, &cpu);
    free_since(NULL);
    printf("%s %s%s: %s", passed ? "ok" : "not ok", lt_isa_name(cpu.isa),
           cpu.int8_dot || cpu.bfloat16_dot ? " with dot products" : "", cases[i].name);
    if (!passed) printf(" # %s (%s)", current.failure, current.subject);
    puts("");
    fflush(stdout);
    failures += !passed;
  }
  return failures;
}

/* Whether to try this instruction set, and with which extensions. */
static bool find_processor(lt_isa isa, lt_cpu *cpu) {
#ifdef LT_EMULATE_X86
  *cpu = (lt_cpu){.isa = isa, .int8_dot = true, .bfloat16_dot = true};
  return isa == LT_ISA_AVX512;
#else
  lt_error error;
  return lt_cpu_detect(cpu, lt_isa_name(isa), &error) == LT_OK;
#endif
}

int main(int count, char **arguments) {
  const char *filter = count > 1 ? arguments[1] : "";
  int failures = 0;
  for (int isa = 0; isa < LT_ISA_COUNT; isa++) {
    lt_cpu cpu;
    if (!find_processor(isa, &cpu)) continue;
    failures += run_cases((lt_cpu){.isa = isa}, filter);
    if (cpu.int8_dot || cpu.bfloat16_dot) failures += run_cases(cpu, filter);
  }
  return failures > 0;
}
