#include "ops/op.h"

const lt_op *const lt_product_ops[] = {NULL};
