/* The general tensor ops. Each one's operands are described where it is defined. */
#ifndef LT_OPS_GENERAL_H
#define LT_OPS_GENERAL_H

#include "ops/op.h"

/* About how many elements a tile of these ops takes. */
enum { LT_TILE_ELEMENTS = 16384 };

extern const lt_op lt_copy_op, lt_full_op, lt_arange_op, lt_elementwise_op, lt_check_op, lt_convert_op;
extern const lt_op lt_sum_op, lt_max_op, lt_min_op, lt_argmax_op, lt_argmin_op, lt_cumsum_op,
    lt_cumsum_backward_op;
extern const lt_op lt_softmax_op, lt_softmax_backward_op, lt_log_softmax_op, lt_log_softmax_backward_op,
    lt_logsumexp_op;
extern const lt_op lt_prod_op, lt_topk_op, lt_bottomk_op, lt_lower_bound_op, lt_upper_bound_op;
extern const lt_op lt_gather_op, lt_gather_backward_op, lt_scatter_op, lt_scatter_add_op, lt_index_select_op,
    lt_index_select_backward_op;
extern const lt_op lt_patches_op, lt_patches_backward_op, lt_max_pool_op;
extern const lt_op lt_uniform_op, lt_normal_op, lt_dropout_op, lt_sample_op;

/* Whether all are from 0 to size - 1. If not, raises a fault that names the first that isn't. */
bool lt_check_indices(const lt_call *call, const int64_t *indices, int64_t count, int64_t size);

#endif
