#include "ops/product.h"

const lt_op *const lt_product_ops[] = {
    &lt_matmul_op,
    &lt_linear_op,
    &lt_gated_linear_op,
    &lt_linear_transposed_op,
    &lt_routed_linear_op,
    &lt_pack_op,
    &lt_unpack_op,
    &lt_embedding_op,
    &lt_embedding_backward_op,
    &lt_pack_with_feedback_op,
    &lt_cholesky_rows_op,
    &lt_decode_gguf_op,
    &lt_lstm_op,
    &lt_lstm_backward_op,
    &lt_gru_op,
    &lt_gru_backward_op,
    NULL,
};

lt_status lt_as_weight(const lt_tensor *operand, int64_t format, int64_t rows, int64_t columns,
                       lt_weight *weight, lt_error *error) {
  static const lt_format of_dtype[] = {
      [LT_FLOAT32] = LT_FORMAT_FLOAT32, [LT_FLOAT16] = LT_FORMAT_FLOAT16, [LT_BFLOAT16] = LT_FORMAT_BFLOAT16};
  LT_REQUIRE(operand && format >= LT_PLAIN && format < LT_FORMAT_COUNT, error);
  LT_REQUIRE(rows >= 0 && columns >= 0 && (double)rows * (double)columns < 0x1p46, error);
  if (format == LT_PLAIN) {
    LT_REQUIRE(lt_dtype_is_float(operand->dtype) && operand->rank == 2, error);
    LT_REQUIRE(operand->shape[0] == rows && operand->shape[1] == columns, error);
    *weight = (lt_weight){operand->data, of_dtype[operand->dtype], LT_STRIDED,         rows,
                          columns,       operand->strides[0],      operand->strides[1]};
    return LT_OK;
  }
  *weight = (lt_weight){operand->data, (lt_format)format, LT_PACKED, rows, columns, 0, 0};
  LT_REQUIRE(rows < INT64_C(1) << 46 && columns < INT64_C(1) << 46, error);
  LT_REQUIRE(lt_is_dense(operand, LT_UINT8, lt_divide_up(rows, LT_PANEL_ROWS) * lt_panel_bytes(weight)),
             error);
  LT_REQUIRE((uintptr_t)operand->data % sizeof(float) == 0, error);
  return LT_OK;
}
