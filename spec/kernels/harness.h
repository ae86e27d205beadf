/* Checks of the kernels on every instruction set, in C because no Lua can run on an emulated one.
   A file of this folder defines cases with CASE. Each case runs once for each processor that can be tried. */
#ifndef SPEC_KERNELS_HARNESS_H
#define SPEC_KERNELS_HARNESS_H

#include "ops/op.h"

typedef void case_function(const lt_cpu *cpu);
void register_case(const char *name, case_function *run);

/* CASE(states_a_behaviour) { ...statements that may use `cpu`... } */
#define CASE(name)                                                                                           \
  static case_function name;                                                                                 \
  __attribute__((constructor)) static void register_##name(void) {                                           \
    register_case(#name, name);                                                                              \
  }                                                                                                          \
  static void name(const lt_cpu *cpu)

/* Says what is being tried, for the message of a failure. */
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends the case. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define EXPECT(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

/* Fails unless |actual - expected| <= tolerance * (1 + |expected|), or both are NaN or the same infinity. */
void expect_near(double actual, double expected, double tolerance);
void expect_all_near(const float *actual, const float *expected, int64_t count, double tolerance);

/* Memory until the case ends. It is full of NaN, and touching the byte after it crashes. */
void *allocate(size_t bytes);
lt_tensor new_tensor(lt_dtype dtype, int rank, const int64_t *shape);

/* TENSOR(LT_FLOAT32, 2, 3) is dense, in memory from `allocate`. */
#define TENSOR(dtype, ...)                                                                                   \
  new_tensor(dtype, LT_COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* Uniform in [-1, 1), and the same in every run of a case. */
float random_float(void);
/* Fills a dense tensor of any float dtype with random_float, and returns it. */
lt_tensor randomized(lt_tensor tensor);

/* Prepares and runs an op, and fails if the op does. Give it the operands with the macros below:
   run_op(cpu, &lt_pack_op, (lt_call){INPUTS(&plain), OUTPUTS(&packed), INTEGERS(format)}) */
void run_op(const lt_cpu *cpu, const lt_op *op, lt_call call);

#define LIST_OF(type, field, count, ...)                                                                     \
  .field = (type[]){__VA_ARGS__}, .count = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define INPUTS(...) LIST_OF(const lt_tensor *, inputs, input_count, __VA_ARGS__)
#define OUTPUTS(...) LIST_OF(const lt_tensor *, outputs, output_count, __VA_ARGS__)
#define INTEGERS(...) LIST_OF(int64_t, integers, integer_count, __VA_ARGS__)
#define REALS(...) LIST_OF(double, reals, real_count, __VA_ARGS__)

#endif
