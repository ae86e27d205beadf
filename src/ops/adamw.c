/* The optimizer's ops, over dense float32 tensors.

   adamw           parameter, grad, mean, square; and, with one element each, the learning rate, the step
   (from 1) and a factor for the gradient -> parameter, mean, square, which may be the inputs reals: beta1,
   beta2, epsilon, weight decay sum_of_squares  x -> one element */
#include "kernels/rows.h"
#include "ops/transformer.h"

#include <math.h>

enum { PARAMETER, GRAD, MEAN, SQUARE, RATE, STEP, GRAD_SCALE, INPUTS };
enum { BETA1, BETA2, EPSILON, WEIGHT_DECAY, REALS };
enum { ADAMW_ELEMENTS = 32768, SUM_ELEMENTS = 65536 };

static lt_status prepare_adamw(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, INPUTS, 0, 3, error));
  LT_TRY(lt_expect_attributes(call, 0, REALS, error));
  int64_t count = lt_tensor_count(call->inputs[PARAMETER]);
  for (int i = 0; i < INPUTS; i++)
    LT_REQUIRE(lt_is_dense(call->inputs[i], LT_FLOAT32, i < RATE ? count : 1), error);
  for (int i = 0; i < 3; i++) LT_REQUIRE(lt_is_dense(call->outputs[i], LT_FLOAT32, count), error);
  call->tiles[0] = lt_divide_up(count, ADAMW_ELEMENTS);
  call->flops = 14 * (double)count;
  return LT_OK;
}

static float *floats_of(const lt_tensor *tensor) {
  return tensor->data;
}

static lt_adamw constants_of_step(const lt_call *call) {
  double rate = *floats_of(call->inputs[RATE]), step = *floats_of(call->inputs[STEP]);
  double beta1 = call->reals[BETA1], beta2 = call->reals[BETA2];
  return (lt_adamw){
      .grad_scale = *floats_of(call->inputs[GRAD_SCALE]),
      .decay = (float)(1 - rate * call->reals[WEIGHT_DECAY]),
      .mean_weight = (float)(1 - beta1),
      .beta2 = (float)beta2,
      .square_weight = (float)(1 - beta2),
      .step_size = (float)(rate / (1 - pow(beta1, step))),
      .root_correction = (float)sqrt(1 - pow(beta2, step)),
      .epsilon = (float)call->reals[EPSILON],
  };
}

static void run_adamw(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const lt_tensor *const *in = call->inputs, *const *out = call->outputs;
  int64_t at = tile * ADAMW_ELEMENTS, count = lt_min(ADAMW_ELEMENTS, lt_tensor_count(in[PARAMETER]) - at);
  lt_adamw step = constants_of_step(call);
  lt_adamw_state before = {floats_of(in[PARAMETER]) + at, floats_of(in[MEAN]) + at,
                           floats_of(in[SQUARE]) + at};
  lt_adamw_state after = {floats_of(out[0]) + at, floats_of(out[1]) + at, floats_of(out[2]) + at};
  lt_rows_for(call->cpu->isa)->adamw(&step, after, before, floats_of(in[GRAD]) + at, count);
}

/* Each tile of the first phase leaves a sum, and the second adds them in order. */
static lt_status prepare_sum(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  int64_t count = lt_tensor_count(call->inputs[0]);
  LT_REQUIRE(lt_is_dense(call->inputs[0], LT_FLOAT32, count), error);
  LT_REQUIRE(lt_is_dense(call->outputs[0], LT_FLOAT32, 1), error);
  call->tiles[0] = lt_max(lt_divide_up(count, SUM_ELEMENTS), 1);
  call->tiles[1] = 1;
  call->shared_bytes = (size_t)call->tiles[0] * sizeof(double);
  call->flops = 2 * (double)count;
  return LT_OK;
}

static void run_sum(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)scratch;
  double *sums = call->shared;
  if (phase == 0) {
    int64_t at = tile * SUM_ELEMENTS, count = lt_min(SUM_ELEMENTS, lt_tensor_count(call->inputs[0]) - at);
    sums[tile] = lt_rows_for(call->cpu->isa)->sum_of_squares(floats_of(call->inputs[0]) + at, count);
    return;
  }
  double total = 0;
  for (int64_t i = 0; i < call->tiles[0]; i++) total += sums[i];
  *floats_of(call->outputs[0]) = (float)total;
}

const lt_op lt_adamw_op = {"adamw", prepare_adamw, run_adamw};
const lt_op lt_sum_of_squares_op = {"sum_of_squares", prepare_sum, run_sum};
