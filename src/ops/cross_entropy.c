/* Cross-entropy, in two steps so that logits which are split by class exchange only three numbers a row.
   labels are int64, with the shape [...] of the rows; a row labelled -100 is not read, and has no loss.

   summarize_logits        logits [..., held], labels -> summary [..., 3]
                           integers: the first class held, the number of classes in all
   merge_summaries         summaries [..., 3 * parts], labels -> losses [...], softmax [..., 2]
   cross_entropy_backward  grad_losses [...], logits, labels, softmax -> grad_logits, which may be the logits
                           integers: the first class held */
#include "kernels/rows.h"
#include "ops/transformer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { IGNORED_LABEL = -100, TILE_ELEMENTS = 32768, MERGED_ELEMENTS = 4096 };

/* A summary's numbers. A softmax has the first two. TARGET is the label's logit, or 0 if it is not held. */
enum { LARGEST, TOTAL, TARGET, SUMMARY_WIDTH, SOFTMAX_WIDTH = TARGET };

/* Whether it is `rows` with one more axis. */
static bool has_row_for_each(const lt_tensor *tensor, const lt_tensor *rows) {
  return tensor->rank == rows->rank + 1 && lt_has_float_rows(tensor) &&
         memcmp(tensor->shape, rows->shape, (size_t)rows->rank * sizeof *rows->shape) == 0;
}

static lt_status plan_rows(lt_call *call, const lt_tensor *rows, const lt_tensor *labels, int64_t elements,
                           lt_error *error) {
  LT_REQUIRE(labels->dtype == LT_INT64 && has_row_for_each(rows, labels), error);
  lt_row_tiles *cut = (lt_row_tiles *)call->plan;
  *cut = lt_cut_rows(lt_tensor_count(labels), lt_row_width(rows), elements);
  call->tiles[0] = cut->tiles;
  call->flops = 4 * (double)lt_tensor_count(rows);
  return LT_OK;
}

static int64_t label_at(const lt_tensor *labels, int64_t row) {
  return ((const int64_t *)labels->data)[lt_tensor_offset(labels, labels->rank, row)];
}

static float *scalar_at(const lt_tensor *tensor, int64_t row) {
  return (float *)tensor->data + lt_tensor_offset(tensor, tensor->rank, row);
}

static bool holds(int64_t first, int64_t count, int64_t label) {
  return label >= first && label - first < count;
}

static lt_status prepare_summary(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 2, 0, error));
  const lt_tensor *labels = call->inputs[1], *summary = call->outputs[0];
  LT_REQUIRE(call->integers[0] >= 0 && call->integers[1] >= 0, error);
  LT_REQUIRE(has_row_for_each(summary, labels) && lt_row_width(summary) == SUMMARY_WIDTH, error);
  return plan_rows(call, call->inputs[0], labels, TILE_ELEMENTS, error);
}

static void run_summary(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const lt_row_tiles *cut = (const lt_row_tiles *)call->plan;
  int64_t held = lt_row_width(call->inputs[0]), first = call->integers[0], classes = call->integers[1];
  for (int64_t row = tile * cut->each; row < lt_end_of_tile(cut, tile); row++) {
    int64_t label = label_at(call->inputs[1], row);
    if (label != IGNORED_LABEL && !holds(0, classes, label))
      lt_call_fault(call,
                    "the label %" PRId64 " is out of range: with %" PRId64
                    " classes it must be from 0 to %" PRId64 ", or -100 to be ignored",
                    label, classes, classes - 1);
    const float *logits = lt_row_at(call->inputs[0], row);
    lt_softmax softmax =
        lt_rows_for(call->cpu->isa)->summarize_softmax(logits, label == IGNORED_LABEL ? 0 : held);
    float *summary = lt_row_at(call->outputs[0], row);
    summary[LARGEST] = softmax.largest;
    summary[TOTAL] = softmax.total;
    summary[TARGET] = holds(first, held, label) ? logits[label - first] : 0;
  }
}

static lt_status prepare_loss(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 2, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  const lt_tensor *labels = call->inputs[1], *losses = call->outputs[0], *softmax = call->outputs[1];
  LT_TRY(plan_rows(call, call->inputs[0], labels, MERGED_ELEMENTS, error));
  LT_REQUIRE(lt_row_width(call->inputs[0]) % SUMMARY_WIDTH == 0, error);
  LT_REQUIRE(losses->dtype == LT_FLOAT32 && lt_same_shape(losses, labels), error);
  LT_REQUIRE(has_row_for_each(softmax, labels) && lt_row_width(softmax) == SOFTMAX_WIDTH, error);
  return LT_OK;
}

/* Returns the loss. */
static float merge_summaries(float *softmax, const float *summaries, int64_t width) {
  float largest = -INFINITY, total = 0, target = 0;
  for (const float *part = summaries; part < summaries + width; part += SUMMARY_WIDTH)
    largest = fmaxf(largest, part[LARGEST]);
  for (const float *part = summaries; part < summaries + width; part += SUMMARY_WIDTH) {
    total += part[TOTAL] * expf(part[LARGEST] - largest);
    target += part[TARGET];
  }
  softmax[LARGEST] = largest;
  softmax[TOTAL] = total;
  return logf(total) - (target - largest);
}

static void run_loss(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const lt_row_tiles *cut = (const lt_row_tiles *)call->plan;
  const lt_tensor *summaries = call->inputs[0];
  for (int64_t row = tile * cut->each; row < lt_end_of_tile(cut, tile); row++) {
    float loss =
        merge_summaries(lt_row_at(call->outputs[1], row), lt_row_at(summaries, row), lt_row_width(summaries));
    *scalar_at(call->outputs[0], row) = label_at(call->inputs[1], row) == IGNORED_LABEL ? 0 : loss;
  }
}

static lt_status prepare_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 4, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  const lt_tensor *grad = call->inputs[0], *logits = call->inputs[1], *labels = call->inputs[2];
  const lt_tensor *softmax = call->inputs[3];
  LT_REQUIRE(call->integers[0] >= 0, error);
  LT_REQUIRE(grad->dtype == LT_FLOAT32 && lt_same_shape(grad, labels), error);
  LT_REQUIRE(has_row_for_each(softmax, labels) && lt_row_width(softmax) == SOFTMAX_WIDTH, error);
  LT_REQUIRE(lt_same_float_rows(logits, call->outputs[0]), error);
  return plan_rows(call, logits, labels, TILE_ELEMENTS, error);
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const lt_row_tiles *cut = (const lt_row_tiles *)call->plan;
  int64_t held = lt_row_width(call->inputs[1]), first = call->integers[0];
  for (int64_t row = tile * cut->each; row < lt_end_of_tile(cut, tile); row++) {
    int64_t label = label_at(call->inputs[2], row);
    float *grad_logits = lt_row_at(call->outputs[0], row);
    if (label == IGNORED_LABEL) {
      memset(grad_logits, 0, (size_t)held * sizeof(float));
      continue;
    }
    const float *softmax = lt_row_at(call->inputs[3], row), grad = *scalar_at(call->inputs[0], row);
    lt_rows_for(call->cpu->isa)
        ->scaled_softmax(grad_logits, lt_row_at(call->inputs[1], row), held, softmax[LARGEST],
                         grad / softmax[TOTAL]);
    if (holds(first, held, label)) grad_logits[label - first] -= grad;
  }
}

const lt_op lt_summarize_logits_op = {"summarize_logits", prepare_summary, run_summary};
const lt_op lt_merge_summaries_op = {"merge_summaries", prepare_loss, run_loss};
const lt_op lt_cross_entropy_backward_op = {"cross_entropy_backward", prepare_backward, run_backward};
