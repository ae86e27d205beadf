/* Softmax and its relatives, along the axis that the one integer gives. They compute in float32. */
#include "kernels/reduce.h"
#include "ops/general.h"
#include "ops/lines.h"

#include <math.h>

static lt_status prepare_forward(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 1, 1, 2 * sizeof(float), error));
  LT_REQUIRE(lt_same_shape(call->inputs[0], call->outputs[0]), error);
  return LT_OK;
}

/* A line of the input with exp(x - largest) in the scratch. */
typedef struct {
  const lt_reduce_kernels *kernels;
  const float *x;
  float *weights;
  int64_t count;
  float largest;
  double total;
} exponentials;

static exponentials exponentiate(const lt_line *line) {
  const lt_tensor *x = line->call->inputs[0];
  exponentials e = {.kernels = lt_reduce_kernels_for(line->call->cpu->isa),
                    .x = lt_line_read(line, x, lt_line_buffer(line, LT_FLOAT32, sizeof(float))),
                    .weights = line->scratch,
                    .count = lt_line_length(line, x)};
  e.largest = e.kernels->largest(e.x, e.count);
  e.total = e.kernels->exponentiate(e.weights, e.x, e.count, e.largest, 1);
  return e;
}

static lt_strip target_of(const lt_line *line) {
  return lt_strip_target(lt_line_strip(line, line->call->outputs[0]), lt_floats(line->scratch));
}

static void softmax(const lt_line *line) {
  exponentials e = exponentiate(line);
  lt_strip y = target_of(line);
  e.kernels->rescale(y.data, e.weights, e.count, 0, (float)(1 / e.total), 0);
  lt_line_write(line, line->call->outputs[0], y);
}

static void run_softmax(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, softmax);
}

/* softmax(x) -> y */
const lt_op lt_softmax_op = {"softmax", prepare_forward, run_softmax};

static void log_softmax(const lt_line *line) {
  exponentials e = exponentiate(line);
  lt_strip y = target_of(line);
  e.kernels->rescale(y.data, e.x, e.count, e.largest, 1, (float)-log(e.total));
  lt_line_write(line, line->call->outputs[0], y);
}

static void run_log_softmax(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, log_softmax);
}

/* log_softmax(x) -> y */
const lt_op lt_log_softmax_op = {"log_softmax", prepare_forward, run_log_softmax};

static lt_status prepare_logsumexp(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 1, 1, 2 * sizeof(float), error));
  LT_REQUIRE(call->outputs[0]->shape[call->integers[0]] == 1, error);
  return LT_OK;
}

static void logsumexp(const lt_line *line) {
  exponentials e = exponentiate(line);
  /* An infinite largest value makes the total NaN. The answer is then that infinity, or a NaN of the input.
   */
  float y = (float)(e.largest + log(e.total));
  if (isinf(e.largest) && e.count > 0) y = e.x[e.kernels->find_extreme(e.x, e.count, 1)];
  lt_line_write(line, line->call->outputs[0], lt_floats(&y));
}

static void run_logsumexp(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, logsumexp);
}

/* logsumexp(x) -> y, of size 1 along the axis */
const lt_op lt_logsumexp_op = {"logsumexp", prepare_logsumexp, run_logsumexp};

static lt_status prepare_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 2, 1, 2 * sizeof(float), error));
  LT_REQUIRE(lt_same_shape(call->inputs[0], call->outputs[0]), error);
  LT_REQUIRE(lt_same_shape(call->inputs[1], call->outputs[0]), error);
  return LT_OK;
}

static void backward(const lt_line *line, void (*kernel)(float *, const float *, const float *, int64_t)) {
  const lt_call *call = line->call;
  const float *dy = lt_line_read(line, call->inputs[0], lt_floats(line->scratch));
  const float *y = lt_line_read(line, call->inputs[1], lt_line_buffer(line, LT_FLOAT32, sizeof(float)));
  lt_strip dx = target_of(line);
  kernel(dx.data, dy, y, line->longest);
  lt_line_write(line, call->outputs[0], dx);
}

static void softmax_backward(const lt_line *line) {
  backward(line, lt_reduce_kernels_for(line->call->cpu->isa)->softmax_backward);
}

static void run_softmax_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, softmax_backward);
}

/* softmax_backward(dy, y) -> dx */
const lt_op lt_softmax_backward_op = {"softmax_backward", prepare_backward, run_softmax_backward};

static void log_softmax_backward(const lt_line *line) {
  backward(line, lt_reduce_kernels_for(line->call->cpu->isa)->log_softmax_backward);
}

static void run_log_softmax_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, log_softmax_backward);
}

/* log_softmax_backward(dy, y) -> dx */
const lt_op lt_log_softmax_backward_op = {"log_softmax_backward", prepare_backward, run_log_softmax_backward};
