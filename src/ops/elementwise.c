/* elementwise(x...) -> y...: a short program run on each element of operands that have one shape, and any
   dtypes and strides. An output may be exactly one of the inputs.

   The program's registers count from 0: the inputs, the integer constants, the real constants, and then the
   result of each step. The reals are the real constants, and the integers are:

     exact                 1 to compute in int64, 0 in float32
     n, then n constants
     function, a, b, c     for each step: an lt_function and three earlier registers, used or not
     register              for each output: a step's result */
#include "kernels/elementwise.h"
#include "ops/general.h"
#include "ops/walk.h"

enum {
  MAX_REGISTERS = 64,
  STEP_INTEGERS = 4,
  REGISTER_FILE_BYTES = 24 * 1024, /* to stay in the L1 cache */
  LONG_ROW = 64                    /* from this width on, blocks end where rows do, to be read in place */
};

typedef struct {
  lt_walk walk;
  const int64_t *steps, *results;
  int64_t block; /* the elements in a register */
  int first_real, first_step, registers;
  lt_dtype dtype;
  bool whole_rows; /* every operand is one strip for as long as a block */
} program;

_Static_assert(sizeof(program) <= LT_PLAN_BYTES, "the plan must fit");

static lt_status read_program(program *plan, const lt_call *call, lt_error *error) {
  LT_REQUIRE(call->output_count >= 1 && call->integer_count >= 2, error);
  int64_t exact = call->integers[0], constants = call->integers[1];
  LT_REQUIRE(exact == 0 || (exact == 1 && call->real_count == 0), error);
  LT_REQUIRE(constants >= 0 && constants <= MAX_REGISTERS, error);
  int64_t length = call->integer_count - 2 - constants - call->output_count;
  LT_REQUIRE(length > 0 && length % STEP_INTEGERS == 0, error);
  int64_t registers = call->input_count + constants + call->real_count + length / STEP_INTEGERS;
  LT_REQUIRE(registers <= MAX_REGISTERS, error);
  plan->dtype = exact ? LT_INT64 : LT_FLOAT32;
  plan->steps = call->integers + 2 + constants;
  plan->results = plan->steps + length;
  plan->first_real = call->input_count + (int)constants;
  plan->first_step = plan->first_real + call->real_count;
  plan->registers = (int)registers;
  return LT_OK;
}

static lt_status check_program(const program *plan, const lt_call *call, lt_error *error) {
  int64_t functions = plan->dtype == LT_INT64 ? LT_INTEGER_FUNCTION_COUNT : LT_FUNCTION_COUNT;
  const int64_t *step = plan->steps;
  for (int result = plan->first_step; result < plan->registers; result++, step += STEP_INTEGERS) {
    LT_REQUIRE(step[0] >= 0 && step[0] < functions, error);
    for (int i = 1; i < STEP_INTEGERS; i++) LT_REQUIRE(step[i] >= 0 && step[i] < result, error);
  }
  for (int i = 0; i < call->output_count; i++)
    LT_REQUIRE(plan->results[i] >= plan->first_step && plan->results[i] < plan->registers, error);
  return LT_OK;
}

static lt_status prepare(lt_call *call, lt_error *error) {
  program *plan = (program *)call->plan;
  LT_TRY(read_program(plan, call, error));
  LT_TRY(check_program(plan, call, error));
  LT_TRY(lt_walk_plan(&plan->walk, call, error));
  int64_t element_bytes = plan->registers * (int64_t)lt_dtype_size(plan->dtype);
  plan->block = lt_round_up(lt_min(plan->walk.count, REGISTER_FILE_BYTES / element_bytes), 16);
  plan->whole_rows = plan->walk.rank == 1 || lt_walk_width(&plan->walk) >= LONG_ROW;
  call->scratch_bytes = (size_t)(plan->block * element_bytes);
  call->tiles[0] = lt_divide_up(plan->walk.count, LT_TILE_ELEMENTS);
  call->flops = (double)plan->walk.count * (plan->registers - plan->first_step);
  return LT_OK;
}

/* One tile's state. */
typedef struct {
  const lt_call *call;
  const program *plan;
  lt_strip file;                     /* each register's own memory, one after another */
  const void *values[MAX_REGISTERS]; /* there, or in an operand */
  int64_t first, count;              /* the block */
} machine;

static lt_strip memory_of(const machine *m, int index) {
  return lt_strip_skip(m->file, index * m->plan->block);
}

static bool is_one_strip(const machine *m, const lt_tensor *tensor) {
  return m->plan->whole_rows || lt_walk_is_even(&m->plan->walk, tensor);
}

static bool is_constant(const lt_walk *walk, const lt_tensor *tensor) {
  return lt_walk_stride(walk, tensor, 0) == 0 && lt_walk_is_even(walk, tensor);
}

static void fill(machine *m, int index, lt_strip value) {
  value.stride = 0;
  m->values[index] = lt_strip_read(m->call->cpu, value, m->plan->block, memory_of(m, index));
}

static void load_constants(machine *m) {
  const lt_call *call = m->call;
  for (int i = 0; i < call->input_count; i++)
    if (is_constant(&m->plan->walk, call->inputs[i])) fill(m, i, lt_strip_of(call->inputs[i], 0, 0));
  for (int i = call->input_count; i < m->plan->first_real; i++)
    fill(m, i, lt_integers(&(int64_t){call->integers[2 + i - call->input_count]}));
  for (int i = 0; i < call->real_count; i++)
    fill(m, m->plan->first_real + i, lt_floats(&(float){(float)call->reals[i]}));
}

/* Copies the block a row at a time, between a tensor and a register's memory. */
static void copy_rows(const machine *m, const lt_tensor *tensor, lt_strip memory, bool storing) {
  const lt_walk *walk = &m->plan->walk;
  for (int64_t done = 0, count = 0; done < m->count; done += count) {
    count = lt_walk_run(walk, m->first + done, m->first + m->count);
    lt_strip row = lt_walk_strip(walk, tensor, m->first + done), part = lt_strip_skip(memory, done);
    lt_strip_copy(m->call->cpu, storing ? row : part, storing ? part : row, count);
  }
}

static void load_input(machine *m, int index) {
  const lt_walk *walk = &m->plan->walk;
  const lt_tensor *input = m->call->inputs[index];
  lt_strip memory = memory_of(m, index);
  if (is_constant(walk, input)) return;
  if (is_one_strip(m, input)) {
    m->values[index] = lt_strip_read(m->call->cpu, lt_walk_strip(walk, input, m->first), m->count, memory);
  } else {
    copy_rows(m, input, memory, false);
    m->values[index] = memory.data;
  }
}

static void store_output(const machine *m, int index) {
  const lt_tensor *output = m->call->outputs[index];
  lt_strip result = {(void *)m->values[m->plan->results[index]], m->plan->dtype, 1};
  if (is_one_strip(m, output))
    lt_strip_copy(m->call->cpu, lt_walk_strip(&m->plan->walk, output, m->first), result, m->count);
  else
    copy_rows(m, output, result, true);
}

/* Only the last step writes straight to an output: an earlier one could overwrite an input still needed. */
static void *target_of(const machine *m, int index) {
  const lt_call *call = m->call;
  lt_strip memory = memory_of(m, index);
  for (int i = 0; index == m->plan->registers - 1 && i < call->output_count; i++)
    if (m->plan->results[i] == index && is_one_strip(m, call->outputs[i]))
      return lt_strip_target(lt_walk_strip(&m->plan->walk, call->outputs[i], m->first), memory).data;
  return memory.data;
}

/* Returns NULL, or what is wrong with the data. */
static const char *run_steps(machine *m) {
  const lt_elementwise_kernels *kernels = lt_elementwise_kernels_for(m->call->cpu->isa);
  const int64_t *step = m->plan->steps;
  const char *fault = NULL;
  for (int index = m->plan->first_step; !fault && index < m->plan->registers;
       index++, step += STEP_INTEGERS) {
    const void *a = m->values[step[1]], *b = m->values[step[2]], *c = m->values[step[3]];
    void *y = target_of(m, index);
    if (m->plan->dtype == LT_FLOAT32)
      kernels->map((lt_function)step[0], y, a, b, c, m->count);
    else
      fault = lt_map_integers((lt_function)step[0], y, a, b, c, m->count);
    m->values[index] = y;
  }
  return fault;
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const program *plan = (const program *)call->plan;
  machine m = {.call = call, .plan = plan, .file = {scratch, plan->dtype, 1}};
  load_constants(&m);
  int64_t end = lt_min(plan->walk.count, (tile + 1) * LT_TILE_ELEMENTS);
  for (m.first = tile * LT_TILE_ELEMENTS; m.first < end; m.first += m.count) {
    m.count = lt_min(plan->block, plan->whole_rows ? lt_walk_run(&plan->walk, m.first, end) : end - m.first);
    for (int i = 0; i < call->input_count; i++) load_input(&m, i);
    const char *fault = run_steps(&m);
    if (fault) {
      lt_call_fault(call, "%s", fault);
      return;
    }
    for (int i = 0; i < call->output_count; i++) store_output(&m, i);
  }
}

const lt_op lt_elementwise_op = {"elementwise", prepare, run_tile};
