/* The coarse transformer ops. Each one's operands are described where it is defined. */
#ifndef LT_OPS_TRANSFORMER_H
#define LT_OPS_TRANSFORMER_H

#include "ops/op.h"

extern const lt_op lt_attention_op, lt_attention_backward_op;
extern const lt_op lt_layer_norm_op, lt_layer_norm_backward_op, lt_rms_norm_op, lt_rms_norm_backward_op;
extern const lt_op lt_paged_attention_op, lt_recent_rows_op, lt_splice_block_op;
extern const lt_op lt_rope_op, lt_edit_logits_op, lt_adapt_rows_op;
extern const lt_op lt_summarize_logits_op, lt_merge_summaries_op, lt_cross_entropy_backward_op;
extern const lt_op lt_adamw_op, lt_sum_of_squares_op;

/* Whether it is float32 with a dense last axis. Its other axes may have any strides. */
bool lt_has_float_rows(const lt_tensor *tensor);

/* Whether both have float rows, and the same shape. */
bool lt_same_float_rows(const lt_tensor *a, const lt_tensor *b);

static inline int64_t lt_row_width(const lt_tensor *tensor) {
  return tensor->shape[tensor->rank - 1];
}

static inline float *lt_row_at(const lt_tensor *tensor, int64_t row) {
  return (float *)tensor->data + lt_tensor_offset(tensor, tensor->rank - 1, row);
}

/* The stride with which to read an axis that is broadcast if it has size 1. */
static inline int64_t lt_broadcast_stride(const lt_tensor *tensor, int axis) {
  return tensor->shape[axis] == 1 ? 0 : tensor->strides[axis];
}

/* How rows are dealt to tiles: tile t has those from t * each up to lt_end_of_tile. */
typedef struct {
  int64_t rows, each, tiles;
} lt_row_tiles;

lt_row_tiles lt_cut_rows(int64_t rows, int64_t width, int64_t elements_in_tile);

static inline int64_t lt_end_of_tile(const lt_row_tiles *cut, int64_t tile) {
  return lt_min((tile + 1) * cut->each, cut->rows);
}

#endif
