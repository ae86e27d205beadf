/* Attention over a paged KV cache, whose keys and values are read in the width in which they are stored.

   A query's result has the same bits however a text was cut into calls, and whatever shares its call. Keys
   are taken in segments at fixed positions, every sum runs in the order of its terms, and the segments'
   softmaxes are merged from first to last. */
#ifndef LT_KERNELS_PAGED_H
#define LT_KERNELS_PAGED_H

#include "base/sizes.h"
#include "kernels/attention.h"

enum {
  LT_BLOCK_POSITIONS = 32, /* sharing is finer with fewer, and the kernels' loops are longer with more */
  LT_SEGMENT_BLOCKS = 4,
  LT_SEGMENT_KEYS = LT_BLOCK_POSITIONS * LT_SEGMENT_BLOCKS
};

typedef enum { LT_CACHE_FLOAT32, LT_CACHE_FLOAT16, LT_CACHE_INT8, LT_CACHE_PRECISIONS } lt_cache_precision;

/* A slab holds one head of one layer for the positions of a block:

     scales [2, positions]      float32, in int8 only: the values', then the keys'
     values [positions, width]
     keys   [width, positions]  unless it holds plain rows, as for a convolution

   Saved chats hold slabs, so the layout cannot change. */
typedef struct {
  lt_cache_precision precision;
  int64_t width;
  bool has_keys;
} lt_slab_format;

/* Where the parts of a slab start, and where it ends, in bytes. */
typedef struct {
  int64_t element, values, keys, end;
} lt_slab_offsets;

static inline lt_slab_offsets lt_slab_offsets_of(lt_slab_format format, int64_t positions) {
  int64_t element = format.precision == LT_CACHE_FLOAT32 ? 4 : format.precision == LT_CACHE_FLOAT16 ? 2 : 1;
  int64_t scales = format.precision == LT_CACHE_INT8 ? 2 * positions * (int64_t)sizeof(float) : 0;
  int64_t part = positions * format.width * element;
  return (lt_slab_offsets){element, scales, scales + part, scales + part * (format.has_keys ? 2 : 1)};
}

/* The softmax of one query over some keys, before the division: a float array of `lt_softmax_floats`, with
   the weighted sum of the values and, in its last two places, the largest score and the sum of the weights.
 */
static inline int64_t lt_softmax_floats(int64_t width) {
  return lt_round_up(width, 32) + 16;
}

/* One head of one token. */
typedef struct {
  const float *q;    /* [width] */
  const float *bias; /* optional: for the segment's keys */
  lt_span keys;      /* those that it sees, counted from the segment's first; not empty */
  float *softmax;    /* the result */
} lt_paged_query;

/* Queries that read the same blocks. A slab that none of them reaches may be NULL. */
typedef struct {
  lt_slab_format format;
  float scale; /* of the scores */
  const char *slabs[LT_SEGMENT_BLOCKS];
  const char *next[LT_SEGMENT_BLOCKS]; /* those that this thread takes next, to fetch ahead; or NULL */
  const lt_paged_query *queries;
  int64_t count;
  bool is_first; /* no segment before it has fetched its slabs */
} lt_segment;

static inline int64_t lt_segment_scratch_floats(int64_t queries, int64_t width) {
  return queries * (LT_SEGMENT_KEYS + 2 * lt_round_up(width, 32));
}

typedef struct {
  /* Writes one position's key and value. `scratch` has room for `width` floats. */
  void (*store)(char *slab, lt_slab_format format, int64_t position, const float *k, const float *v,
                void *scratch);
  void (*attend)(const lt_segment *segment, float *scratch);
  /* Extends `softmax` by the keys of `later`. */
  void (*merge)(float *softmax, const float *later, int64_t width);
  /* out[width] = the mean of the values under a softmax. */
  void (*finish)(float *out, const float *softmax, int64_t width);
} lt_paged_kernels;

extern const lt_paged_kernels lt_paged_portable, lt_paged_avx2, lt_paged_avx512, lt_paged_neon;

static inline const lt_paged_kernels *lt_paged_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_paged_portable, lt_paged_avx2, lt_paged_avx512, lt_paged_neon);
}

#endif
