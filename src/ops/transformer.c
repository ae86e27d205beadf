#include "ops/op.h"

const lt_op *const lt_transformer_ops[] = {NULL};
