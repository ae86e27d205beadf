/* The general tensor ops. Each one's operands are described where it is defined. */
#ifndef LT_OPS_GENERAL_H
#define LT_OPS_GENERAL_H

#include "ops/op.h"

/* About how many elements a tile of these ops takes. */
enum { LT_TILE_ELEMENTS = 16384 };

extern const lt_op lt_copy_op, lt_full_op, lt_arange_op;
extern const lt_op lt_elementwise_op;

#endif
