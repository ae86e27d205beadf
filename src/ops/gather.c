/* Reading and writing elements by index, along the axis that the one integer gives. Indices count from 0. */
#include "ops/general.h"
#include "ops/lines.h"

#include <inttypes.h>
#include <string.h>

bool lt_check_indices(const lt_call *call, const int64_t *indices, int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; i++) {
    if (indices[i] >= 0 && indices[i] < size) continue;
    lt_call_fault(call,
                  "index %" PRId64 " is out of range: the axis has size %" PRId64 ", and indices start at 0",
                  indices[i], size);
    return false;
  }
  return true;
}

static void pick(lt_strip to, int64_t place, lt_strip from, int64_t index) {
  void *target = lt_strip_skip(to, place).data;
  const void *source = lt_strip_skip(from, index).data;
  if (lt_dtype_size(to.dtype) == sizeof(float))
    memmove(target, source, sizeof(float));
  else
    memmove(target, source, lt_dtype_size(to.dtype));
}

/* A copy of the line's indices at the start of the scratch, or NULL after a fault. */
static const int64_t *read_indices(const lt_line *line, const lt_tensor *indexed) {
  const lt_tensor *indices = line->call->inputs[1];
  int64_t count = lt_line_length(line, indices);
  lt_strip_copy(line->call->cpu, lt_integers(line->scratch), lt_line_strip(line, indices), count);
  return lt_check_indices(line->call, line->scratch, count, lt_line_length(line, indexed)) ? line->scratch
                                                                                           : NULL;
}

static lt_status prepare_gather(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 2, 1, sizeof(int64_t), error));
  LT_REQUIRE(call->inputs[0]->dtype == call->outputs[0]->dtype, error);
  LT_REQUIRE(!lt_dtype_is_float(call->inputs[1]->dtype) && lt_same_shape(call->inputs[1], call->outputs[0]),
             error);
  return LT_OK;
}

static void gather(const lt_line *line) {
  const lt_tensor *x = line->call->inputs[0], *y = line->call->outputs[0];
  const int64_t *indices = read_indices(line, x);
  lt_strip from = lt_line_strip(line, x), to = lt_line_strip(line, y);
  for (int64_t i = 0; indices && i < lt_line_length(line, y); i++) pick(to, i, from, indices[i]);
}

static void run_gather(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, gather);
}

/* gather(x, indices) -> y, of the indices' shape and x's dtype */
const lt_op lt_gather_op = {"gather", prepare_gather, run_gather};

static lt_status prepare_gather_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 2, 1, sizeof(int64_t) + 2 * sizeof(float), error));
  LT_REQUIRE(!lt_dtype_is_float(call->inputs[1]->dtype) && lt_same_shape(call->inputs[1], call->inputs[0]),
             error);
  return LT_OK;
}

static void gather_backward(const lt_line *line) {
  const lt_tensor *dy = line->call->inputs[0], *dx = line->call->outputs[0];
  const int64_t *indices = read_indices(line, dx);
  const float *terms = lt_line_read(line, dy, lt_line_buffer(line, LT_FLOAT32, sizeof(int64_t)));
  float *sums = lt_line_buffer(line, LT_FLOAT32, sizeof(int64_t) + sizeof(float)).data;
  memset(sums, 0, (size_t)lt_line_length(line, dx) * sizeof *sums);
  for (int64_t i = 0; indices && i < lt_line_length(line, dy); i++) sums[indices[i]] += terms[i];
  lt_line_write(line, dx, lt_floats(sums));
}

static void run_gather_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, gather_backward);
}

/* gather_backward(dy, indices) -> dx: zeros, with each of dy added at its index */
const lt_op lt_gather_backward_op = {"gather_backward", prepare_gather_backward, run_gather_backward};

static lt_status prepare_scatter(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 3, 1, 3 * sizeof(int64_t), error));
  LT_REQUIRE(!lt_dtype_is_float(call->inputs[1]->dtype) && lt_same_shape(call->inputs[1], call->inputs[2]),
             error);
  LT_REQUIRE(lt_same_shape(call->inputs[0], call->outputs[0]), error);
  return LT_OK;
}

static void scatter_line(const lt_line *line, bool add) {
  const lt_tensor *x = line->call->inputs[0], *source = line->call->inputs[2], *y = line->call->outputs[0];
  const int64_t *indices = read_indices(line, x);
  lt_dtype dtype = lt_dtype_widened(y->dtype);
  const void *values = lt_line_read(line, source, lt_line_buffer(line, dtype, sizeof(int64_t)));
  lt_strip result = lt_line_buffer(line, dtype, 2 * sizeof(int64_t));
  lt_strip_copy(line->call->cpu, result, lt_line_strip(line, x), lt_line_length(line, x));
  float *reals = result.data;
  uint64_t *integers = result.data;
  for (int64_t i = 0; indices && i < lt_line_length(line, source); i++) {
    int64_t at = indices[i];
    if (dtype == LT_FLOAT32)
      reals[at] = add ? reals[at] + ((const float *)values)[i] : ((const float *)values)[i];
    else
      integers[at] = (add ? integers[at] : 0) + ((const uint64_t *)values)[i];
  }
  lt_line_write(line, y, result);
}

static void scatter(const lt_line *line) {
  scatter_line(line, false);
}

static void run_scatter(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, scatter);
}

/* scatter(x, indices, source) -> y: x, with each of source written at its index. Of repeats the last wins. */
const lt_op lt_scatter_op = {"scatter", prepare_scatter, run_scatter};

static void scatter_add(const lt_line *line) {
  scatter_line(line, true);
}

static void run_scatter_add(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, scatter_add);
}

/* scatter_add(x, indices, source) -> y: x, with each of source added at its index */
const lt_op lt_scatter_add_op = {"scatter_add", prepare_scatter, run_scatter_add};
