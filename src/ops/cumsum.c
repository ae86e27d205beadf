/* Running sums, and products, along the axis that the one integer gives: in float64, or in int64 for an
 * integer result. */
#include "ops/general.h"
#include "ops/lines.h"

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 1, 1, sizeof(int64_t), error));
  LT_REQUIRE(lt_same_shape(call->inputs[0], call->outputs[0]), error);
  return LT_OK;
}

/* Elements are visited from `first` by `step`. */
static void scan(const lt_line *line, int64_t first, int64_t step) {
  const lt_tensor *y = line->call->outputs[0];
  lt_strip sums = lt_line_buffer(line, lt_dtype_widened(y->dtype), 0);
  const void *x = lt_line_read(line, line->call->inputs[0], sums);
  double real = 0;
  uint64_t integer = 0;
  for (int64_t i = first; i >= 0 && i < line->longest; i += step) {
    if (sums.dtype == LT_FLOAT32)
      ((float *)sums.data)[i] = (float)(real += ((const float *)x)[i]);
    else
      ((uint64_t *)sums.data)[i] = integer += ((const uint64_t *)x)[i];
  }
  lt_line_write(line, y, sums);
}

static void scan_up(const lt_line *line) {
  scan(line, 0, 1);
}

static void run_cumsum(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, scan_up);
}

/* cumsum(x) -> y */
const lt_op lt_cumsum_op = {"cumsum", prepare, run_cumsum};

static void scan_down(const lt_line *line) {
  scan(line, line->longest - 1, -1);
}

static void run_cumsum_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, scan_down);
}

/* cumsum_backward(dy) -> dx: the sums from the other end */
const lt_op lt_cumsum_backward_op = {"cumsum_backward", prepare, run_cumsum_backward};

static lt_status prepare_prod(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 1, 1, sizeof(int64_t), error));
  LT_REQUIRE(call->outputs[0]->shape[call->integers[0]] == 1, error);
  return LT_OK;
}

static void multiply(const lt_line *line) {
  const lt_tensor *x = line->call->inputs[0], *y = line->call->outputs[0];
  lt_dtype dtype = lt_dtype_widened(y->dtype);
  const void *factors = lt_line_read(line, x, lt_line_buffer(line, dtype, 0));
  double real = 1;
  uint64_t integer = 1;
  for (int64_t i = 0; i < lt_line_length(line, x); i++) {
    if (dtype == LT_FLOAT32)
      real *= ((const float *)factors)[i];
    else
      integer *= ((const uint64_t *)factors)[i];
  }
  float rounded = (float)real;
  lt_line_write(line, y, dtype == LT_FLOAT32 ? lt_floats(&rounded) : lt_integers((int64_t *)&integer));
}

static void run_prod(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, multiply);
}

/* prod(x) -> y, of size 1 along the axis */
const lt_op lt_prod_op = {"prod", prepare_prod, run_prod};
