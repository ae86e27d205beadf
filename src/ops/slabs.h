/* The integers with which each op of the paged KV cache begins: the format of its slabs. */
#ifndef LT_OPS_SLABS_H
#define LT_OPS_SLABS_H

#include "kernels/paged.h"
#include "ops/transformer.h"

enum { LT_SLAB_PRECISION, LT_SLAB_WIDTH, LT_SLAB_HAS_KEYS, LT_SLAB_INTEGERS };

/* Bounds the width, and the counts of layers, heads and tokens, so that they can be multiplied freely. */
enum { LT_SLAB_MAX_SIZE = 1 << 24 };

static inline lt_status lt_read_slab_format(const lt_call *call, lt_slab_format *format, lt_error *error) {
  const int64_t *given = call->integers;
  LT_REQUIRE(given[LT_SLAB_PRECISION] >= 0 && given[LT_SLAB_PRECISION] < LT_CACHE_PRECISIONS, error);
  LT_REQUIRE(given[LT_SLAB_WIDTH] > 0 && given[LT_SLAB_WIDTH] < LT_SLAB_MAX_SIZE, error);
  *format = (lt_slab_format){(lt_cache_precision)given[LT_SLAB_PRECISION], given[LT_SLAB_WIDTH],
                             given[LT_SLAB_HAS_KEYS] != 0};
  return LT_OK;
}

#endif
