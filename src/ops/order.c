/* Sorting and searching along the axis that the one integer gives. NaN counts as the largest value. */
#include "kernels/ranking.h"
#include "ops/general.h"
#include "ops/lines.h"

#include <string.h>

static lt_status prepare_selection(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 1, 2, sizeof(lt_ranked) + 2 * sizeof(int64_t), error));
  const lt_tensor *x = call->inputs[0], *values = call->outputs[0], *indices = call->outputs[1];
  LT_REQUIRE(values->dtype == x->dtype && indices->dtype == LT_INT64 && lt_same_shape(values, indices),
             error);
  LT_REQUIRE(values->shape[call->integers[0]] <= x->shape[call->integers[0]], error);
  if (lt_tensor_count(values) == 0) call->tiles[0] = 0;
  return LT_OK;
}

/* An integer that orders element `i` of a float32 or int64 array among the others. */
static int64_t sort_key(const void *elements, lt_dtype dtype, int64_t i) {
  return dtype == LT_FLOAT32 ? lt_float_rank(((const float *)elements)[i]) : ((const int64_t *)elements)[i];
}

static void write_selection(const lt_line *line, lt_ranked *best) {
  const lt_tensor *values = line->call->outputs[0];
  lt_strip from = lt_line_strip(line, line->call->inputs[0]), to = lt_line_strip(line, values);
  for (int64_t i = 0; i < lt_line_length(line, values); i++)
    memcpy(lt_strip_skip(to, i).data, lt_strip_skip(from, best[i].index).data, lt_dtype_size(to.dtype));
  lt_line_write(line, line->call->outputs[1],
                (lt_strip){&best->index, LT_INT64, sizeof *best / sizeof best->index});
}

static void topk(const lt_line *line) {
  const lt_tensor *x = line->call->inputs[0];
  const void *elements =
      lt_line_read(line, x, lt_line_buffer(line, lt_dtype_widened(x->dtype), sizeof(lt_ranked)));
  int64_t k = lt_line_length(line, line->call->outputs[0]);
  if (lt_dtype_is_float(x->dtype))
    lt_rank_floats(line->scratch, k, elements, line->longest);
  else
    lt_rank_integers(line->scratch, k, elements, line->longest);
  write_selection(line, line->scratch);
}

static void run_topk(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, topk);
}

/* topk(x) -> values, indices: as many of the largest as the outputs hold, the largest first. It is stable. */
const lt_op lt_topk_op = {"topk", prepare_selection, run_topk};

static void bottomk(const lt_line *line) {
  const lt_tensor *x = line->call->inputs[0];
  lt_dtype dtype = lt_dtype_widened(x->dtype);
  const void *elements = lt_line_read(line, x, lt_line_buffer(line, dtype, sizeof(lt_ranked)));
  int64_t *keys = lt_line_buffer(line, LT_INT64, sizeof(lt_ranked) + sizeof(int64_t)).data;
  /* The complement reverses the order, and unlike negation cannot overflow. */
  for (int64_t i = 0; i < line->longest; i++) keys[i] = ~sort_key(elements, dtype, i);
  lt_rank_integers(line->scratch, lt_line_length(line, line->call->outputs[0]), keys, line->longest);
  write_selection(line, line->scratch);
}

static void run_bottomk(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, bottomk);
}

/* bottomk(x) -> values, indices: the same for the smallest, the smallest first */
const lt_op lt_bottomk_op = {"bottomk", prepare_selection, run_bottomk};

static lt_status prepare_search(lt_call *call, lt_error *error) {
  LT_TRY(lt_lines_prepare(call, 2, 1, 3 * sizeof(int64_t), error));
  LT_REQUIRE(call->inputs[0]->dtype == call->inputs[1]->dtype, error);
  LT_REQUIRE(lt_same_shape(call->inputs[1], call->outputs[0]), error);
  return LT_OK;
}

static void search(const lt_line *line, bool past_equals) {
  const lt_tensor *sorted = line->call->inputs[0], *values = line->call->inputs[1];
  lt_dtype dtype = lt_dtype_widened(sorted->dtype);
  const void *bounds = lt_line_read(line, sorted, lt_line_buffer(line, dtype, sizeof(int64_t)));
  const void *wanted = lt_line_read(line, values, lt_line_buffer(line, dtype, 2 * sizeof(int64_t)));
  int64_t *places = line->scratch;
  for (int64_t i = 0; i < lt_line_length(line, values); i++) {
    int64_t key = sort_key(wanted, dtype, i), low = 0, high = lt_line_length(line, sorted);
    while (low < high) {
      int64_t middle = low + (high - low) / 2, bound = sort_key(bounds, dtype, middle);
      if (bound < key || (past_equals && bound == key))
        low = middle + 1;
      else
        high = middle;
    }
    places[i] = low;
  }
  lt_line_write(line, line->call->outputs[0], lt_integers(places));
}

static void lower_bound(const lt_line *line) {
  search(line, false);
}

static void run_lower_bound(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, lower_bound);
}

/* lower_bound(sorted, values) -> for each value, how many of `sorted` are less */
const lt_op lt_lower_bound_op = {"lower_bound", prepare_search, run_lower_bound};

static void upper_bound(const lt_line *line) {
  search(line, true);
}

static void run_upper_bound(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  lt_lines_run(call, tile, scratch, upper_bound);
}

/* upper_bound(sorted, values) -> for each value, how many of `sorted` are less or equal */
const lt_op lt_upper_bound_op = {"upper_bound", prepare_search, run_upper_bound};
