/* The ops that only write elements: copy, full and arange. */
#include "kernels/elementwise.h"
#include "ops/general.h"
#include "ops/walk.h"

enum { PATCH = 64, BAND = LT_TILE_ELEMENTS / PATCH };

typedef struct {
  lt_walk walk;
  /* A transposing copy goes by patches of the walk's last two axes, BAND rows by PATCH columns, which keep
     both sides in the cache. Both counts are 0 for any other. */
  int64_t patches_down, patches_across;
} copy_plan;

_Static_assert(sizeof(copy_plan) <= LT_PLAN_BYTES, "the plan must fit");

/* If the source is dense along another axis than the target, makes that the walk's last but one. */
static bool arrange_transpose(lt_walk *walk, const lt_tensor *source) {
  int down = walk->rank - 2;
  if (lt_walk_stride(walk, source, walk->rank - 1) <= 1) return false;
  for (int axis = down; axis >= 0; axis--) {
    if (lt_walk_stride(walk, source, axis) != 1) continue;
    lt_walk before = *walk;
    walk->shape[axis] = before.shape[down], walk->axes[axis] = before.axes[down];
    walk->shape[down] = before.shape[axis], walk->axes[down] = before.axes[axis];
    return true;
  }
  return false;
}

static lt_status prepare_copy(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  copy_plan *plan = (copy_plan *)call->plan;
  lt_walk *walk = &plan->walk;
  LT_TRY(lt_walk_plan(walk, call, error));
  call->tiles[0] = lt_divide_up(walk->count, LT_TILE_ELEMENTS);
  if (!arrange_transpose(walk, call->inputs[0])) return LT_OK;
  int64_t height = walk->shape[walk->rank - 2], width = lt_walk_width(walk);
  plan->patches_down = lt_divide_up(height, BAND);
  plan->patches_across = lt_divide_up(width, PATCH);
  call->tiles[0] = walk->count / (height * width) * plan->patches_down * plan->patches_across;
  return LT_OK;
}

static void copy_patch(const lt_call *call, const copy_plan *plan, int64_t tile) {
  const lt_walk *walk = &plan->walk;
  int down = walk->rank - 2;
  int64_t height = walk->shape[down], width = lt_walk_width(walk), band = tile / plan->patches_across;
  int64_t top = band % plan->patches_down * BAND, left = tile % plan->patches_across * PATCH;
  int64_t first = (band / plan->patches_down * height + top) * width + left;
  int64_t rows = lt_min(BAND, height - top), columns = lt_min(PATCH, width - left);
  lt_strip to = lt_walk_strip(walk, call->outputs[0], first);
  lt_strip from = lt_walk_strip(walk, call->inputs[0], first);
  if (to.dtype == LT_FLOAT32 && from.dtype == LT_FLOAT32 && to.stride == 1) {
    lt_elementwise_kernels_for(call->cpu->isa)
        ->transpose(to.data, lt_walk_stride(walk, call->outputs[0], down), from.data, from.stride, rows,
                    columns);
    return;
  }
  for (int64_t index = first; index < first + rows * width; index += width)
    lt_strip_copy(call->cpu, lt_walk_strip(walk, call->outputs[0], index),
                  lt_walk_strip(walk, call->inputs[0], index), columns);
}

static void copy_rows(const lt_call *call, const lt_walk *walk, const lt_tensor *source, int64_t tile) {
  int64_t end = lt_min(walk->count, (tile + 1) * LT_TILE_ELEMENTS);
  for (int64_t index = tile * LT_TILE_ELEMENTS, count = 0; index < end; index += count) {
    count = lt_walk_run(walk, index, end);
    lt_strip_copy(call->cpu, lt_walk_strip(walk, call->outputs[0], index), lt_walk_strip(walk, source, index),
                  count);
  }
}

static void run_copy(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const copy_plan *plan = (const copy_plan *)call->plan;
  if (plan->patches_down > 0)
    copy_patch(call, plan, tile);
  else
    copy_rows(call, &plan->walk, call->inputs[0], tile);
}

/* copy(x) -> y, of the same shape and any dtype. */
const lt_op lt_copy_op = {"copy", prepare_copy, run_copy};

static lt_status prepare_full(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 0, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 1, error));
  lt_walk *walk = (lt_walk *)call->plan;
  LT_TRY(lt_walk_plan(walk, call, error));
  call->tiles[0] = lt_divide_up(walk->count, LT_TILE_ELEMENTS);
  return LT_OK;
}

static void run_full(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  int64_t integer = call->integers[0];
  float real = (float)call->reals[0];
  lt_strip value = lt_dtype_is_float(call->outputs[0]->dtype) ? lt_floats(&real) : lt_integers(&integer);
  lt_tensor everywhere = {.data = value.data, .dtype = value.dtype};
  copy_rows(call, (const lt_walk *)call->plan, &everywhere, tile);
}

/* full() -> y. Integer and bool dtypes get the one integer, and floats the one real. */
const lt_op lt_full_op = {"full", prepare_full, run_full};

static lt_status prepare_arange(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 0, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 2, 2, error));
  LT_REQUIRE(call->outputs[0]->rank == 1, error);
  call->tiles[0] = lt_divide_up(call->outputs[0]->shape[0], LT_TILE_ELEMENTS);
  call->scratch_bytes = (size_t)lt_min(call->outputs[0]->shape[0], LT_TILE_ELEMENTS) * sizeof(int64_t);
  return LT_OK;
}

static void run_arange(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const lt_tensor *y = call->outputs[0];
  int64_t first = tile * LT_TILE_ELEMENTS, count = lt_min(LT_TILE_ELEMENTS, y->shape[0] - first);
  lt_strip values = lt_dtype_is_float(y->dtype) ? lt_floats(scratch) : lt_integers(scratch);
  for (int64_t i = 0; i < count; i++) {
    int64_t whole =
        (int64_t)((uint64_t)call->integers[0] + (uint64_t)(first + i) * (uint64_t)call->integers[1]);
    if (values.dtype == LT_INT64)
      ((int64_t *)scratch)[i] = whole;
    else
      ((float *)scratch)[i] = (float)((double)whole + call->reals[0] + (double)(first + i) * call->reals[1]);
  }
  lt_strip_copy(call->cpu, lt_strip_of(y, first * y->strides[0], y->strides[0]), values, count);
}

/* arange() -> y[count]. The integers are a start and a step. Floats add the two reals to those. */
const lt_op lt_arange_op = {"arange", prepare_arange, run_arange};
