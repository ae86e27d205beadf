/* softmax(q k' * scale + bias) v, and its gradients, without ever holding the matrix of scores.

   A kernel sees one batch entry and one key head, with the group of query heads that share it. Its rows are
   the group's queries, heads fastest: row r is query r / group of head r % group. */
#ifndef LT_KERNELS_ATTENTION_H
#define LT_KERNELS_ATTENTION_H

#include "kernels/dispatch.h"

#include <stddef.h>
#include <stdint.h>

enum {
  LT_ATTENTION_ROW_STEP = 32,   /* a tile wastes no lanes if its rows are a multiple of this */
  LT_ATTENTION_TILE_ROWS = 128, /* the most that `forward` takes */
  LT_ATTENTION_KEY_BLOCK = 48,
  LT_DECODE_ROWS = 8,  /* the most rows that `lt_decode_kernels` take */
  LT_DECODE_KEYS = 128 /* the keys in a chunk */
};

/* From `first` up to, but without, `end`. */
typedef struct {
  int64_t first, end;
} lt_span;

/* Floats by head and position, with their strides. Only a bias may have a `column` stride other than 1. */
typedef struct {
  float *data;
  int64_t head, position, column;
} lt_heads;

/* One integer of `size` bytes for each key. */
typedef struct {
  const void *data;
  int64_t stride;
  size_t size;
} lt_key_tags;

/* What is optional has NULL data when it is absent. */
typedef struct {
  int64_t group, queries, keys, width;
  lt_heads q, k, v, out;
  lt_heads statistics;  /* each row's largest score, and 1 / sum(exp(score - that)) */
  lt_heads bias;        /* optional: a column for each key */
  lt_key_tags mask;     /* optional: a key whose tag is 0 is never read */
  lt_key_tags segments; /* optional: a query sees only the run of equal tags in which it stands */
  float scale;
  bool causal;    /* query i stands at key i + keys - queries, and sees no later one */
  int64_t window; /* unless 0, a query sees only keys at a smaller distance than this */
  float dropout;
  uint64_t dropout_key; /* of this batch entry */
  int64_t first_head;   /* the group's first head, as the whole model numbers it */

  lt_heads grad_out, grad_q, grad_k, grad_v;
  lt_heads grad_bias; /* optional, and written along with grad_q */
} lt_attention;

/* For many rows. A row that sees no key gives zeros. */
typedef struct {
  size_t (*scratch_bytes)(int64_t width);
  void (*forward)(const lt_attention *attention, lt_span rows, void *scratch);
  /* Writes grad_q for `rows` unless its data is NULL, and likewise grad_k and grad_v for `keys`. The first is
     whole if `keys` are all the keys, and the others if `rows` are all the rows. */
  void (*backward)(const lt_attention *attention, lt_span rows, lt_span keys, void *scratch);
} lt_attention_kernels;

/* For a few rows, without dropout: each chunk of keys is read once for them all, and leaves a part. */
typedef struct {
  size_t (*scratch_bytes)(int64_t width);
  size_t (*part_bytes)(int64_t rows, int64_t width);
  void (*attend)(const lt_attention *attention, int64_t chunk, void *part, void *scratch);
  /* Writes the result from the parts of all chunks, which lie end to end. */
  void (*merge)(const lt_attention *attention, const void *parts, int64_t chunks);
} lt_decode_kernels;

extern const lt_attention_kernels lt_attention_portable, lt_attention_avx2, lt_attention_avx512,
    lt_attention_neon;
extern const lt_decode_kernels lt_decode_portable, lt_decode_avx2, lt_decode_avx512, lt_decode_neon;

static inline const lt_attention_kernels *lt_attention_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_attention_portable, lt_attention_avx2, lt_attention_avx512, lt_attention_neon);
}

static inline const lt_decode_kernels *lt_decode_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_decode_portable, lt_decode_avx2, lt_decode_avx512, lt_decode_neon);
}

#endif
