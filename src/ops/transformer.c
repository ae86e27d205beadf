#include "ops/transformer.h"

const lt_op *const lt_transformer_ops[] = {
    &lt_attention_op,
    &lt_attention_backward_op,
    &lt_paged_attention_op,
    &lt_recent_rows_op,
    &lt_splice_block_op,
    &lt_edit_logits_op,
    &lt_adapt_rows_op,
    &lt_layer_norm_op,
    &lt_layer_norm_backward_op,
    &lt_rms_norm_op,
    &lt_rms_norm_backward_op,
    &lt_rope_op,
    &lt_summarize_logits_op,
    &lt_merge_summaries_op,
    &lt_cross_entropy_backward_op,
    &lt_adamw_op,
    &lt_sum_of_squares_op,
    NULL,
};

bool lt_has_float_rows(const lt_tensor *tensor) {
  if (tensor->dtype != LT_FLOAT32 || tensor->rank == 0) return false;
  return tensor->strides[tensor->rank - 1] == 1 || lt_row_width(tensor) == 1 || lt_tensor_count(tensor) == 0;
}

bool lt_same_float_rows(const lt_tensor *a, const lt_tensor *b) {
  return lt_same_shape(a, b) && lt_has_float_rows(a) && lt_has_float_rows(b);
}

lt_row_tiles lt_cut_rows(int64_t rows, int64_t width, int64_t elements_in_tile) {
  int64_t each = lt_divide_up(elements_in_tile, lt_max(width, 1));
  return (lt_row_tiles){rows, each, lt_divide_up(rows, each)};
}
