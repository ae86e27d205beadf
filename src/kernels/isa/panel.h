/* Small products that stay in the cache, a panel of columns at a time, for the attention kernels. */
#ifndef LT_KERNELS_ISA_PANEL_H
#define LT_KERNELS_ISA_PANEL_H

#include "base/sizes.h"
#include "kernels/isa/vector.h"

#include <stdbool.h>

#if defined(LT_COMPILE_AVX512)
enum { PANEL_VECTORS = 2, PANEL_ROWS = 8 };
#elif defined(LT_COMPILE_NEON)
enum { PANEL_VECTORS = 4, PANEL_ROWS = 6 };
#else
enum { PANEL_VECTORS = 2, PANEL_ROWS = 6 };
#endif
#define PANEL ((int64_t)PANEL_VECTORS * LT_LANES)

enum { CACHE_LINE_BYTES = 64, FEW_ROWS = 3 };

#define EACH(i, count) LT_UNROLLED for (int64_t i = 0; (i) < (count); (i)++)

/* Visits a panel's vectors: `part` counts them, and `part * LT_LANES` is the first lane of each. */
#define EACH_PART(part) EACH(part, PANEL_VECTORS)

/* Memory that will be needed next. A product fetches as many bytes of it as it reads of `b`, from each stream
   in turn: a core gets nearly twice the bandwidth from four sequential streams that it gets from one. */
enum { STREAMS = 4 };
typedef struct {
  const char *streams[STREAMS];
  int64_t fetched; /* bytes of each */
} lookahead;

/* c[rows, PANEL] = a[rows, depth] * b[depth, PANEL]. The elements of `a` are broadcast one by one, so it can
   have any strides. */
typedef struct {
  const float *a;
  const void *b;
  float *c;
  int64_t a_row, a_step, b_step, c_row;
  int64_t rows, depth;
  bool accumulate;
  const float *decay; /* optional, when accumulating: c's columns are first multiplied by these */
  lookahead *ahead;   /* optional */
} panel_product;

/* How the elements of `b` are stored. The value is the bytes of one. */
typedef enum { PANEL_INT8 = 1, PANEL_FLOAT16 = 2, PANEL_FLOAT32 = 4 } panel_elements;

LT_INLINE vec load_widened(const void *from, const panel_elements elements) {
  if (elements == PANEL_FLOAT32) return vec_load(from);
  if (elements == PANEL_FLOAT16) return vec_load_float16(from);
#if defined(LT_COMPILE_AVX512) && !defined(LT_EMULATE_X86)
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)));
#elif defined(LT_COMPILE_AVX2) && !defined(LT_EMULATE_X86)
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)));
#else
  int8_t __attribute__((vector_size(LT_LANES))) levels;
  memcpy(&levels, from, sizeof levels);
  return __builtin_convertvector(__builtin_convertvector(levels, ivec), vec);
#endif
}

typedef vec panel_sums[8][2 * PANEL_VECTORS];

/* One step along the depth. The shorter side stays in registers while the longer goes by. */
LT_INLINE void add_outer_product(panel_sums sums, const float *a, int64_t a_row, const int count,
                                 const char *b, const int panels, const panel_elements elements) {
  if (panels == 1) {
    vec columns[PANEL_VECTORS];
    EACH_PART(part) columns[part] = load_widened(b + part * LT_LANES * elements, elements);
    EACH(row, count) {
      vec factor = vec_splat(a[row * a_row]);
      EACH_PART(part) sums[row][part] = vec_fma(factor, columns[part], sums[row][part]);
    }
    return;
  }
  vec factors[FEW_ROWS];
  EACH(row, count) factors[row] = vec_splat(a[row * a_row]);
  EACH(part, 2L * PANEL_VECTORS) {
    vec column = load_widened(b + part * LT_LANES * elements, elements);
    EACH(row, count) sums[row][part] = vec_fma(factors[row], column, sums[row][part]);
  }
}

/* `count` rows, against `panels` panels that lie side by side. */
LT_INLINE void multiply_rows(const panel_product *product, int64_t first, const int count, const int panels,
                             const panel_elements elements) {
  const float *a = product->a + first * product->a_row;
  const char *b = product->b;
  float *c = product->c + first * product->c_row;
  const int64_t a_row = product->a_row, a_step = product->a_step, b_step = product->b_step * elements;
  const int64_t c_row = product->c_row;
  lookahead *ahead = first == 0 ? product->ahead : NULL;
  const int64_t step_bytes = panels * PANEL * elements;
  const int64_t vectors = (int64_t)panels * PANEL_VECTORS;
  panel_sums sums;
  EACH(row, count) EACH(part, vectors) {
    sums[row][part] = product->accumulate ? vec_load(c + row * c_row + part * LT_LANES) : vec_splat(0);
    if (product->decay) sums[row][part] *= vec_load(product->decay + part * LT_LANES);
  }
#pragma GCC unroll 2
  for (uint64_t step = 0; step < (uint64_t)product->depth; step++, a += a_step, b += b_step) {
    if (ahead) {
      const char *from = ahead->streams[step % STREAMS] + ahead->fetched + step / STREAMS * step_bytes;
      LT_UNROLLED
      for (int64_t at = 0; at < step_bytes; at += CACHE_LINE_BYTES) __builtin_prefetch(from + at, 0, 2);
    }
    add_outer_product(sums, a, a_row, count, b, panels, elements);
  }
  EACH(row, count) EACH(part, vectors) vec_store(c + row * c_row + part * LT_LANES, sums[row][part]);
  if (ahead) ahead->fetched += product->depth / STREAMS * step_bytes;
}

/* Up to FEW_ROWS rows. Two panels give them enough independent sums to hide the latency of the additions. */
LT_INLINE void multiply_two_panels_of(panel_product product, const panel_elements elements) {
  switch (product.rows) {
  case 3: multiply_rows(&product, 0, 3, 2, elements); break;
  case 2: multiply_rows(&product, 0, 2, 2, elements); break;
  default: multiply_rows(&product, 0, 1, 2, elements); break;
  }
}

/* Fewer than four rows cannot hide the latency of the additions, so it ends with two fours if it can. */
LT_INLINE void multiply_panel_of(panel_product product, const panel_elements elements) {
  int64_t row = 0, rows = product.rows;
  for (; rows - row >= PANEL_ROWS && (PANEL_ROWS == 8 || rows - row != 8); row += PANEL_ROWS)
    multiply_rows(&product, row, PANEL_ROWS, 1, elements);
  for (; rows - row >= 4; row += 4) multiply_rows(&product, row, 4, 1, elements);
  switch (rows - row) {
  case 3: multiply_rows(&product, row, 3, 1, elements); break;
  case 2: multiply_rows(&product, row, 2, 1, elements); break;
  case 1: multiply_rows(&product, row, 1, 1, elements); break;
  default: break;
  }
}

LT_INLINE void multiply_panel(panel_product product) {
  multiply_panel_of(product, PANEL_FLOAT32);
}

LT_INLINE quad quad_load(const float *from) {
  quad q;
  memcpy(&q, from, sizeof q);
  return q;
}

LT_INLINE void quad_store(float *to, quad q) {
  memcpy(to, &q, sizeof q);
}

#if defined(__clang__)
#define QUAD_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define QUAD_SHUFFLE(a, b, ...)                                                                              \
  __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

LT_INLINE void quad_transpose(quad rows[4]) {
  quad top_left = QUAD_SHUFFLE(rows[0], rows[1], 0, 4, 1, 5),
       top_right = QUAD_SHUFFLE(rows[0], rows[1], 2, 6, 3, 7);
  quad low_left = QUAD_SHUFFLE(rows[2], rows[3], 0, 4, 1, 5),
       low_right = QUAD_SHUFFLE(rows[2], rows[3], 2, 6, 3, 7);
  rows[0] = QUAD_SHUFFLE(top_left, low_left, 0, 1, 4, 5);
  rows[1] = QUAD_SHUFFLE(top_left, low_left, 2, 3, 6, 7);
  rows[2] = QUAD_SHUFFLE(top_right, low_right, 0, 1, 4, 5);
  rows[3] = QUAD_SHUFFLE(top_right, low_right, 2, 3, 6, 7);
}

/* Makes the `count` rows, times `factor`, the first columns of panel[width, PANEL], and zeroes the rest. */
static inline void rows_to_panel(float *panel, float *const *rows, int64_t count, int64_t width,
                                 float factor) {
  if (count < PANEL) memset(panel, 0, (size_t)(width * PANEL) * sizeof(float));
  int64_t whole_lanes = count & ~3, whole_width = width & ~3;
  for (int64_t lane = 0; lane + 3 < count; lane += 4) {
    const float *a = rows[lane], *b = rows[lane + 1], *c = rows[lane + 2], *d = rows[lane + 3];
    for (int64_t at = 0; at < whole_width; at += 4) {
      quad block[4] = {quad_load(a + at), quad_load(b + at), quad_load(c + at), quad_load(d + at)};
      quad_transpose(block);
      LT_UNROLLED
      for (int i = 0; i < 4; i++) quad_store(panel + (at + i) * PANEL + lane, block[i] * factor);
    }
  }
  for (int64_t lane = 0; lane < count; lane++)
    for (int64_t at = lane < whole_lanes ? whole_width : 0; at < width; at++)
      panel[at * PANEL + lane] = rows[lane][at] * factor;
}

/* The reverse, with a factor for each row. */
static inline void panel_to_rows(float *const *rows, const float *panel, int64_t count, int64_t width,
                                 const float *factors) {
  int64_t whole_lanes = count & ~3, whole_width = width & ~3;
  for (int64_t lane = 0; lane < whole_lanes; lane += 4) {
    float *to[4] = {rows[lane], rows[lane + 1], rows[lane + 2], rows[lane + 3]};
    quad factor = quad_load(factors + lane), block[4];
    for (int64_t at = 0; at < whole_width; at += 4) {
      LT_UNROLLED
      for (int i = 0; i < 4; i++) block[i] = quad_load(panel + (at + i) * PANEL + lane) * factor;
      quad_transpose(block);
      LT_UNROLLED
      for (int i = 0; i < 4; i++) quad_store(to[i] + at, block[i]);
    }
  }
  for (int64_t lane = 0; lane < count; lane++)
    for (int64_t at = lane < whole_lanes ? whole_width : 0; at < width; at++)
      rows[lane][at] = panel[at * PANEL + lane] * factors[lane];
}

/* to[width rounded up to whole panels] = from[width] * factor, then zeros. */
LT_INLINE void copy_padded(float *to, const float *from, int64_t width, float factor) {
  int64_t at = 0;
  for (; at + PANEL <= width; at += PANEL)
    EACH_PART(part) vec_store(to + at + part * LT_LANES, vec_load(from + at + part * LT_LANES) * factor);
  if (at == width) return;
  memset(to + at, 0, PANEL * sizeof(float));
  for (; at < width; at++) to[at] = from[at] * factor;
}

#endif
