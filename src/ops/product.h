/* The matrix products, and what they share.

   A weight is an operand and an integer. If the integer is LT_PLAIN, the operand is a float matrix with any
   strides. Otherwise it is an lt_format, and the operand is the packed bytes, dense, as `pack` made them. */
#ifndef LT_OPS_PRODUCT_H
#define LT_OPS_PRODUCT_H

#include "kernels/weights.h"
#include "ops/op.h"

enum {
  LT_PLAIN = -1,
  LT_TILE_PRODUCTS = 1 << 24 /* the multiplications in a full tile */
};

extern const lt_op lt_matmul_op, lt_linear_op, lt_gated_linear_op, lt_linear_transposed_op,
    lt_routed_linear_op, lt_pack_op, lt_unpack_op, lt_embedding_op, lt_embedding_backward_op,
    lt_pack_with_feedback_op, lt_cholesky_rows_op, lt_decode_gguf_op;
extern const lt_op lt_lstm_op, lt_lstm_backward_op, lt_gru_op, lt_gru_backward_op;

/* Checks that the operand is a weight of that format and size, and describes it. */
lt_status lt_as_weight(const lt_tensor *operand, int64_t format, int64_t rows, int64_t columns,
                       lt_weight *weight, lt_error *error);

/* Splits `count` into as few parts of at most `most` as will do, all of one size so that no small one is left
   over. Returns that size, rounded up to a multiple of `unit`. */
static inline int64_t lt_even_share(int64_t count, int64_t most, int64_t unit) {
  return count == 0 ? unit : lt_round_up(lt_divide_up(count, lt_divide_up(count, lt_max(most, 1))), unit);
}

#endif
