/* Picking whole slices along the axis that the one integer gives, by indices[count], which start at 0. */
#include "kernels/elementwise.h"
#include "ops/general.h"
#include "ops/walk.h"

enum { BACKWARD_PART = 256 };

typedef struct {
  lt_walk slice;
  int64_t part, parts; /* a slice is cut into parts of that many elements */
  int64_t picks;       /* the slices of a forward tile */
  int axis;
} select_plan;

static lt_status plan_slices(lt_call *call, const lt_tensor *whole, const lt_tensor *picked,
                             lt_error *error) {
  const lt_tensor *indices = call->inputs[1];
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  LT_REQUIRE(call->integers[0] >= 0 && call->integers[0] < whole->rank && whole->rank == picked->rank, error);
  select_plan *plan = (select_plan *)call->plan;
  plan->axis = (int)call->integers[0];
  LT_REQUIRE(indices->rank == 1 && !lt_dtype_is_float(indices->dtype), error);
  LT_REQUIRE(indices->shape[0] == picked->shape[plan->axis], error);
  lt_tensor from = *whole, to = *picked;
  from.shape[plan->axis] = to.shape[plan->axis] = 1;
  LT_REQUIRE(lt_same_shape(&from, &to), error);
  plan->slice = lt_walk_pair(&from, &to);
  return LT_OK;
}

/* The `pick`th index, or -1 after a fault. */
static int64_t read_index(const lt_call *call, int64_t pick, int64_t size) {
  int64_t index = 0;
  lt_strip_copy(call->cpu, lt_integers(&index),
                lt_strip_of(call->inputs[1], pick * call->inputs[1]->strides[0], 1), 1);
  return lt_check_indices(call, &index, 1, size) ? index : -1;
}

static lt_strip strip_of(const select_plan *plan, const lt_tensor *tensor, int64_t slice, int64_t element) {
  return lt_strip_of(tensor,
                     slice * tensor->strides[plan->axis] + lt_walk_offset(&plan->slice, tensor, element),
                     lt_walk_stride(&plan->slice, tensor, plan->slice.rank - 1));
}

static lt_status prepare_forward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 1, error));
  LT_TRY(plan_slices(call, call->inputs[0], call->outputs[0], error));
  select_plan *plan = (select_plan *)call->plan;
  plan->part = LT_TILE_ELEMENTS;
  plan->parts = lt_divide_up(plan->slice.count, plan->part);
  plan->picks = lt_divide_up(LT_TILE_ELEMENTS, plan->slice.count + 16);
  call->tiles[0] = lt_divide_up(call->inputs[1]->shape[0], plan->picks) * plan->parts;
  return LT_OK;
}

static void run_forward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const select_plan *plan = (const select_plan *)call->plan;
  const lt_tensor *x = call->inputs[0], *y = call->outputs[0];
  int64_t start = tile % plan->parts * plan->part, end = lt_min(plan->slice.count, start + plan->part);
  int64_t first = tile / plan->parts * plan->picks;
  for (int64_t pick = first; pick < lt_min(y->shape[plan->axis], first + plan->picks); pick++) {
    int64_t index = read_index(call, pick, x->shape[plan->axis]);
    for (int64_t element = start, count = 0; index >= 0 && element < end; element += count) {
      count = lt_walk_run(&plan->slice, element, end);
      lt_strip_copy(call->cpu, strip_of(plan, y, pick, element), strip_of(plan, x, index, element), count);
    }
  }
}

/* index_select(x, indices) -> y */
const lt_op lt_index_select_op = {"index_select", prepare_forward, run_forward};

/* A tile owns one part of every slice, so repeated indices add up in a fixed order. */
static lt_status prepare_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 1, error));
  LT_TRY(plan_slices(call, call->outputs[0], call->inputs[0], error));
  call->tiles[0] = lt_divide_up(((select_plan *)call->plan)->slice.count, BACKWARD_PART);
  return LT_OK;
}

static void add_into(const lt_cpu *cpu, lt_strip to, lt_strip from, int64_t count) {
  float before[BACKWARD_PART], terms[BACKWARD_PART];
  const float *a = lt_strip_read(cpu, to, count, lt_floats(before));
  const float *b = lt_strip_read(cpu, from, count, lt_floats(terms));
  lt_strip sums = lt_strip_target(to, lt_floats(before));
  lt_elementwise_kernels_for(cpu->isa)->map(LT_FN_ADD, sums.data, a, b, b, count);
  lt_strip_copy(cpu, to, sums, count);
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const select_plan *plan = (const select_plan *)call->plan;
  const lt_tensor *dy = call->inputs[0], *dx = call->outputs[0];
  int64_t end = lt_min(plan->slice.count, (tile + 1) * BACKWARD_PART), size = dx->shape[plan->axis];
  lt_strip zeros = {&(float){0}, LT_FLOAT32, 0};
  for (int64_t element = tile * BACKWARD_PART, count = 0; element < end; element += count) {
    count = lt_walk_run(&plan->slice, element, end);
    for (int64_t slice = 0; slice < size; slice++)
      lt_strip_copy(call->cpu, strip_of(plan, dx, slice, element), zeros, count);
    for (int64_t pick = 0; pick < dy->shape[plan->axis]; pick++) {
      int64_t index = read_index(call, pick, size);
      if (index < 0) return;
      add_into(call->cpu, strip_of(plan, dx, index, element), strip_of(plan, dy, pick, element), count);
    }
  }
}

/* index_select_backward(dy, indices) -> dx: zeros, with each slice of dy added at its index */
const lt_op lt_index_select_backward_op = {"index_select_backward", prepare_backward, run_backward};
