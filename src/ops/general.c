#include "ops/op.h"

const lt_op *const lt_general_ops[] = {NULL};
