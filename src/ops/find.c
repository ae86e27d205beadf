/* Apart from op.c, which optional modules link without the core's ops. */
#include "ops/op.h"

#include <string.h>

const lt_op *lt_op_find(const char *name) {
  const lt_op *const *const lists[] = {lt_general_ops, lt_product_ops, lt_transformer_ops, lt_collective_ops};
  for (size_t i = 0; i < LT_COUNT_OF(lists); i++)
    for (const lt_op *const *op = lists[i]; *op; op++)
      if (strcmp((*op)->name, name) == 0) return *op;
  return NULL;
}
