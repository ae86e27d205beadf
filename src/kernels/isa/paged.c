/* Attention over the blocks of a paged KV cache. Lanes run along the keys for the scores and along the width
   for the weighted values, so that no sum of products crosses lanes, and each query's arithmetic is its own.
 */
#include "kernels/paged.h"
#include "kernels/isa/panel.h"
#include "kernels/isa/softmax.h"

#define BLOCK ((int64_t)LT_BLOCK_POSITIONS)
#define SEGMENT ((int64_t)LT_SEGMENT_KEYS)
#define LARGEST_FLOAT16 65504.0F

/* Storing. */

/* An outlier saturates rather than become infinite. NaN stays. */
static void narrow_to_float16(uint16_t *to, const float *from, int64_t width) {
  for (int64_t at = 0; at < width; at += LT_LANES) {
    vec x = vec_load_first(from + at, width - at, 0);
    x = vec_max(vec_splat(-LARGEST_FLOAT16), vec_min(vec_splat(LARGEST_FLOAT16), x));
    uint16_t halves[LT_LANES];
#if defined(LT_COMPILE_AVX512) && !defined(LT_EMULATE_X86)
    _mm256_storeu_si256((__m256i *)halves, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(LT_COMPILE_AVX2) && !defined(LT_EMULATE_X86)
    _mm_storeu_si128((__m128i *)halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(LT_COMPILE_NEON)
    vst1_u16(halves, vreinterpret_u16_f16(vcvt_f16_f32(x)));
#else
    for (int i = 0; i < LT_LANES; i++) halves[i] = lt_float_to_float16(x[i]);
#endif
    memcpy(to + at, halves, (size_t)lt_min(width - at, LT_LANES) * sizeof *halves);
  }
}

/* Returns the scale, which is NaN if an element is not finite. */
static float narrow_to_int8(int8_t *to, const float *from, int64_t width) {
  vec largest = vec_splat(FLT_MIN * 128), poison = vec_splat(0);
  for (int64_t at = 0; at < width; at += LT_LANES) {
    vec x = vec_load_first(from + at, width - at, 0);
    largest = vec_max(vec_abs(x), largest);
    poison += x * 0;
  }
  float scale = vec_largest(largest) / 127;
  const vec rounder = vec_splat(0x1.8p23F); /* adding it leaves the nearest integer in the low bits */
  for (int64_t at = 0; at < width; at += LT_LANES) {
    ivec levels = (ivec)(vec_load_first(from + at, width - at, 0) / scale + rounder);
    for (int64_t i = 0; i < lt_min(width - at, LT_LANES); i++) to[at + i] = (int8_t)levels[i];
  }
  return scale + vec_sum(poison);
}

static void store(char *slab, lt_slab_format format, int64_t position, const float *k, const float *v,
                  void *scratch) {
  lt_slab_offsets at = lt_slab_offsets_of(format, BLOCK);
  int64_t width = format.width;
  void *value = slab + at.values + position * width * at.element,
       *key = slab + at.keys + position * at.element;
  if (format.precision == LT_CACHE_FLOAT32) {
    memcpy(value, v, (size_t)width * sizeof *v);
    for (int64_t i = 0; i < width; i++) ((float *)key)[i * BLOCK] = k[i];
  } else if (format.precision == LT_CACHE_FLOAT16) {
    narrow_to_float16(value, v, width);
    narrow_to_float16(scratch, k, width);
    for (int64_t i = 0; i < width; i++) ((uint16_t *)key)[i * BLOCK] = ((uint16_t *)scratch)[i];
  } else {
    ((float *)slab)[position] = narrow_to_int8(value, v, width);
    ((float *)slab)[BLOCK + position] = narrow_to_int8(scratch, k, width);
    for (int64_t i = 0; i < width; i++) ((int8_t *)key)[i * BLOCK] = ((int8_t *)scratch)[i];
  }
}

/* Attending. */

/* The keys, or the elements of a value, that one product takes: more for the few queries of decoding. */
static int64_t product_columns(const lt_segment *segment) {
  return segment->count <= FEW_ROWS && 2 * PANEL <= BLOCK ? 2 * PANEL : PANEL;
}

LT_INLINE void multiply_columns(panel_product product, int64_t columns, const panel_elements elements) {
  if (2 * PANEL <= BLOCK && columns > PANEL)
    multiply_two_panels_of(product, elements);
  else
    multiply_panel_of(product, elements);
}

static void multiply_stored(panel_product product, const lt_segment *segment) {
  if (segment->format.precision == LT_CACHE_FLOAT32)
    multiply_columns(product, product_columns(segment), PANEL_FLOAT32);
  else if (segment->format.precision == LT_CACHE_FLOAT16)
    multiply_columns(product, product_columns(segment), PANEL_FLOAT16);
  else
    multiply_columns(product, product_columns(segment), PANEL_INT8);
}

/* Blocks lie far apart, so the processor cannot see the next one coming, and each slab is prefetched as a
   stream. In place of a missing slab, `present` is fetched again. */
static lookahead streams_of(const char *const *slabs, const char *present) {
  _Static_assert((int)STREAMS == LT_SEGMENT_BLOCKS, "a stream for each slab");
  lookahead ahead = {0};
  for (int i = 0; i < STREAMS; i++) ahead.streams[i] = slabs[i] ? slabs[i] : present;
  return ahead;
}

static void fetch_up_to(lookahead *ahead, int64_t end) {
  for (; ahead->fetched < end; ahead->fetched += CACHE_LINE_BYTES)
    EACH(i, STREAMS) __builtin_prefetch(ahead->streams[i] + ahead->fetched, 0, 2);
}

/* scores[query, SEGMENT] = q[query, padded] * keys. */
static void score_keys(float *scores, const float *q, int64_t padded, const lt_segment *segment, lt_span keys,
                       lookahead *ahead) {
  lt_slab_offsets at = lt_slab_offsets_of(segment->format, BLOCK);
  int64_t columns = product_columns(segment);
  for (int64_t key = keys.first / columns * columns; key < keys.end; key += columns) {
    const char *part = segment->slabs[key / BLOCK] + key % BLOCK * at.element;
    multiply_stored((panel_product){.a = q,
                                    .a_row = padded,
                                    .a_step = 1,
                                    .b = part + at.keys,
                                    .b_step = BLOCK,
                                    .c = scores + key,
                                    .c_row = SEGMENT,
                                    .rows = segment->count,
                                    .depth = segment->format.width,
                                    .ahead = ahead},
                    segment);
  }
}

/* Multiplies by the scales of an int8 cache: the values' if `part` is 0, and the keys' if it is 1. */
static void apply_scales(float *scores, const lt_segment *segment, lt_span keys, int64_t part) {
  for (int64_t key = keys.first; key < keys.end; key += LT_LANES) {
    const float *scales = (const float *)segment->slabs[key / BLOCK] + part * BLOCK;
    vec_store(scores + key, vec_load(scores + key) * vec_load(scales + key % BLOCK));
  }
}

/* Turns a query's scores into weights, which are 0 for the keys among `all` that it doesn't see. */
static void weigh_scores(float *scores, const lt_segment *segment, const lt_paged_query *query, lt_span all) {
  lt_span seen = query->keys;
  all = (lt_span){all.first / LT_LANES * LT_LANES, lt_round_up(all.end, LT_LANES)};
  if (segment->format.precision == LT_CACHE_INT8) apply_scales(scores, segment, all, 1);
  if (query->bias)
    for (int64_t key = seen.first; key < seen.end; key++) scores[key] += query->bias[key];
  for (int64_t key = all.first; key < seen.first; key++) scores[key] = -INFINITY;
  for (int64_t key = seen.end; key < all.end; key++) scores[key] = -INFINITY;
  vec largest = vec_splat(LT_LOWEST_SCORE), total = vec_splat(0);
  for (int64_t key = all.first; key < all.end; key += LT_LANES)
    largest = vec_max(vec_load(scores + key), largest);
  largest = vec_splat(vec_largest(largest));
  for (int64_t key = all.first; key < all.end; key += LT_LANES) {
    vec weight = vec_softmax_weight(vec_load(scores + key), largest);
    total += weight;
    vec_store(scores + key, weight);
  }
  if (segment->format.precision == LT_CACHE_INT8) apply_scales(scores, segment, all, 0);
  float *summary = query->softmax + lt_softmax_floats(segment->format.width) - 2;
  summary[0] = largest[0];
  summary[1] = vec_sum(total);
}

/* sums[query, padded] = weights[query, SEGMENT] * values. A last panel that is wider than what is left of a
   value reads on into the slab, and fills lanes that nothing uses. */
static void add_values(float *sums, const float *weights, int64_t padded, const lt_segment *segment,
                       lt_span keys, lookahead *ahead) {
  lt_slab_offsets at = lt_slab_offsets_of(segment->format, BLOCK);
  int64_t width = segment->format.width;
  for (int64_t key = keys.first, end = 0; key < keys.end; key = end) {
    const char *values = segment->slabs[key / BLOCK] + at.values + key % BLOCK * width * at.element;
    end = lt_min(lt_round_up(key + 1, BLOCK), keys.end);
    for (int64_t column = 0; column < padded; column += product_columns(segment))
      multiply_stored((panel_product){.a = weights + key,
                                      .a_row = SEGMENT,
                                      .a_step = 1,
                                      .b = values + column * at.element,
                                      .b_step = width,
                                      .c = sums + column,
                                      .c_row = padded,
                                      .rows = segment->count,
                                      .depth = end - key,
                                      .accumulate = key > keys.first,
                                      .ahead = ahead},
                      segment);
  }
}

static void attend(const lt_segment *segment, float *scratch) {
  int64_t count = segment->count, width = segment->format.width,
          padded = lt_round_up(width, product_columns(segment));
  float *scores = scratch, *q = scores + count * SEGMENT, *sums = q + count * padded;
  lt_span keys = segment->queries[0].keys;
  for (int64_t i = 0; i < count; i++) {
    const lt_paged_query *query = &segment->queries[i];
    keys = (lt_span){lt_min(keys.first, query->keys.first), lt_max(keys.end, query->keys.end)};
    copy_padded(q + i * padded, query->q, width, segment->scale);
  }
  lt_slab_offsets at = lt_slab_offsets_of(segment->format, BLOCK);
  lookahead own = streams_of(segment->slabs, segment->slabs[keys.first / BLOCK]);
  lookahead next = streams_of(segment->next, segment->next[0]), *ahead = segment->next[0] ? &next : NULL;
  if (segment->is_first) fetch_up_to(&own, at.end);
  if (ahead) fetch_up_to(ahead, at.values); /* the scales; the products fetch the rest */
  score_keys(scores, q, padded, segment, keys, ahead);
  for (int64_t i = 0; i < count; i++) weigh_scores(scores + i * SEGMENT, segment, &segment->queries[i], keys);
  add_values(sums, scores, padded, segment, keys, ahead);
  for (int64_t i = 0; i < count; i++) copy_padded(segment->queries[i].softmax, sums + i * padded, width, 1);
}

static void merge(float *softmax, const float *later, int64_t width) {
  int64_t last = lt_softmax_floats(width) - 2;
  vec largest = vec_max(vec_splat(softmax[last]), vec_splat(later[last]));
  vec decay = vec_softmax_weight(vec_splat(softmax[last]), largest);
  vec factor = vec_softmax_weight(vec_splat(later[last]), largest);
  for (int64_t at = 0; at < width; at += LT_LANES)
    vec_store(softmax + at, vec_fma(vec_load(later + at), factor, vec_load(softmax + at) * decay));
  softmax[last] = largest[0];
  softmax[last + 1] = softmax[last + 1] * decay[0] + later[last + 1] * factor[0];
}

static void finish(float *out, const float *softmax, int64_t width) {
  float inverse = 1 / softmax[lt_softmax_floats(width) - 1];
  for (int64_t at = 0; at < width; at += LT_LANES)
    vec_store_first(out + at, vec_load(softmax + at) * inverse, width - at);
}

const lt_paged_kernels LT_PER_ISA(lt_paged_portable, lt_paged_avx2, lt_paged_avx512,
                                  lt_paged_neon) = {store, attend, merge, finish};
