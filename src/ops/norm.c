/* layer_norm, rms_norm and their backward ops, over the last axis.

   forward   x [..., width], and optionally gain [width] and bias [width], to y
   backward  grad_y, x, and optionally the gain, to the gradient of x; and of the gain, and of the bias, if
             there are outputs for them
   reals     epsilon */
#include "kernels/rows.h"
#include "ops/transformer.h"

#include <string.h>

enum { FORWARD_ELEMENTS = 8192, BACKWARD_ELEMENTS = 32768, TILE_COLUMNS = 256 };

typedef struct {
  lt_norm norm;
  lt_row_tiles cut;
} norm_plan;

static lt_status take_vector(const float **data, const lt_tensor *vector, int64_t width, lt_error *error) {
  LT_REQUIRE(!vector || lt_is_dense(vector, LT_FLOAT32, width), error);
  *data = vector ? vector->data : NULL;
  return LT_OK;
}

static lt_status plan_rows(lt_call *call, bool centred, int64_t elements_in_tile, lt_error *error) {
  norm_plan *plan = (norm_plan *)call->plan;
  const lt_tensor *x = call->inputs[0];
  LT_TRY(lt_expect_attributes(call, 0, 1, error));
  LT_REQUIRE(lt_same_float_rows(x, call->outputs[0]), error);
  int64_t width = lt_row_width(x);
  plan->norm = (lt_norm){.width = width, .epsilon = (float)call->reals[0], .centred = centred};
  plan->cut = lt_cut_rows(width > 0 ? lt_tensor_count(x) / width : 0, width, elements_in_tile);
  call->tiles[0] = plan->cut.tiles;
  call->flops = 6 * (double)lt_tensor_count(x);
  return LT_OK;
}

static lt_status prepare_forward(lt_call *call, bool centred, lt_error *error) {
  lt_norm *norm = &((norm_plan *)call->plan)->norm;
  LT_TRY(lt_expect_operands(call, 3, 1 << 1 | 1 << 2, 1, error));
  LT_TRY(plan_rows(call, centred, FORWARD_ELEMENTS, error));
  LT_TRY(take_vector(&norm->gain, call->inputs[1], norm->width, error));
  return take_vector(&norm->bias, call->inputs[2], norm->width, error);
}

static void run_forward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const norm_plan *plan = (const norm_plan *)call->plan;
  const lt_row_kernels *kernels = lt_rows_for(call->cpu->isa);
  for (int64_t row = tile * plan->cut.each; row < lt_end_of_tile(&plan->cut, tile); row++)
    kernels->norm(&plan->norm, lt_row_at(call->outputs[0], row), lt_row_at(call->inputs[0], row));
}

/* Each tile of rows leaves its own sums [2, width]. The second phase adds them in order. */
static lt_status prepare_backward(lt_call *call, bool centred, lt_error *error) {
  norm_plan *plan = (norm_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, 3, 1 << 2, (int)lt_max(lt_min(call->output_count, 3), 1), error));
  LT_TRY(plan_rows(call, centred, BACKWARD_ELEMENTS, error));
  int64_t width = plan->norm.width;
  LT_REQUIRE(lt_same_float_rows(call->inputs[0], call->inputs[1]), error);
  LT_TRY(take_vector(&plan->norm.gain, call->inputs[2], width, error));
  for (int i = 1; i < call->output_count; i++)
    LT_REQUIRE(lt_is_dense(call->outputs[i], LT_FLOAT32, width), error);
  call->flops *= 2;
  if (call->output_count == 1) return LT_OK;
  call->shared_bytes = (size_t)(plan->cut.tiles * 2 * width) * sizeof(float);
  call->tiles[plan->cut.tiles > 0] = lt_divide_up(width, TILE_COLUMNS);
  return LT_OK;
}

static void add_sums_of_tiles(const lt_call *call, int64_t first) {
  const norm_plan *plan = (const norm_plan *)call->plan;
  int64_t width = plan->norm.width, count = lt_min(TILE_COLUMNS, width - first);
  for (int64_t which = 0; which < call->output_count - 1; which++) {
    float totals[TILE_COLUMNS] = {0};
    for (int64_t tile = 0; tile < plan->cut.tiles; tile++) {
      const float *sums = (const float *)call->shared + (2 * tile + which) * width + first;
      for (int64_t i = 0; i < count; i++) totals[i] += sums[i];
    }
    memcpy((float *)call->outputs[which + 1]->data + first, totals, (size_t)count * sizeof(float));
  }
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)scratch;
  const norm_plan *plan = (const norm_plan *)call->plan;
  if (phase == 1 || plan->cut.tiles == 0) {
    add_sums_of_tiles(call, tile * TILE_COLUMNS);
    return;
  }
  const lt_row_kernels *kernels = lt_rows_for(call->cpu->isa);
  float *sums = call->output_count > 1 ? (float *)call->shared + tile * 2 * plan->norm.width : NULL;
  if (sums) memset(sums, 0, (size_t)plan->norm.width * 2 * sizeof(float));
  for (int64_t row = tile * plan->cut.each; row < lt_end_of_tile(&plan->cut, tile); row++)
    kernels->norm_backward(&plan->norm, lt_row_at(call->outputs[0], row), sums,
                           lt_row_at(call->inputs[0], row), lt_row_at(call->inputs[1], row));
}

static lt_status prepare_layer_norm(lt_call *call, lt_error *error) {
  return prepare_forward(call, true, error);
}

static lt_status prepare_layer_norm_backward(lt_call *call, lt_error *error) {
  return prepare_backward(call, true, error);
}

static lt_status prepare_rms_norm(lt_call *call, lt_error *error) {
  return prepare_forward(call, false, error);
}

static lt_status prepare_rms_norm_backward(lt_call *call, lt_error *error) {
  return prepare_backward(call, false, error);
}

const lt_op lt_layer_norm_op = {"layer_norm", prepare_layer_norm, run_forward};
const lt_op lt_layer_norm_backward_op = {"layer_norm_backward", prepare_layer_norm_backward, run_backward};
const lt_op lt_rms_norm_op = {"rms_norm", prepare_rms_norm, run_forward};
const lt_op lt_rms_norm_backward_op = {"rms_norm_backward", prepare_rms_norm_backward, run_backward};
