#include "ops/general.h"

const lt_op *const lt_general_ops[] = {&lt_copy_op, &lt_full_op, &lt_arange_op, &lt_elementwise_op, NULL};
