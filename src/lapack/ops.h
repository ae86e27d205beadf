/* The ops that LAPACK computes. Each one's operands are described where it is defined. */
#ifndef LT_LAPACK_OPS_H
#define LT_LAPACK_OPS_H

#include "ops/op.h"

/* Ends with NULL. */
extern const lt_op *const lt_lapack_ops[];

#endif
