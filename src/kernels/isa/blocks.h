/* Reading the blocks of a packed weight as vectors. kernels/weights.h has the layouts. */
#ifndef LT_KERNELS_ISA_BLOCKS_H
#define LT_KERNELS_ISA_BLOCKS_H

#include "kernels/isa/vector.h"
#include "kernels/weights.h"

enum {
  PANEL_VECTORS = LT_PANEL_ROWS / LT_LANES,
  LINE_BYTES = 4 * LT_PANEL_ROWS /* a line is one word of each row */
};

/* Vector `part` of a line. */
LT_INLINE uvec load_words(const uint8_t *lines, int64_t line, int part) {
  uvec words;
  memcpy(&words, lines + line * LINE_BYTES + part * sizeof words, sizeof words);
  return words;
}

/* Vector `part` of column `column` of a panel in a float format. */
LT_INLINE vec load_column(lt_format format, const uint8_t *panel, int64_t column, int part) {
  if (format == LT_FORMAT_FLOAT32) return (vec)load_words(panel, column, part);
  if (format == LT_FORMAT_FLOAT16)
    return vec_load_float16((const uint16_t *)panel + column * LT_PANEL_ROWS + (int64_t)part * LT_LANES);
  uvec pairs = load_words(panel, column >> 1, part);
  return (vec)(column & 1 ? pairs & 0xffff0000U : pairs << 16);
}

/* Each byte, which is under 16, replaced by its uneven level plus that format's zero point. */
LT_INLINE uvec look_up_levels(uvec nibbles) {
  typedef uint8_t bytes __attribute__((vector_size(16)));
  bytes table;
  memcpy(&table, lt_uneven_levels, sizeof table);
  table += (uint8_t)lt_formats[LT_FORMAT_INT4_UNEVEN].zero_point;
#if defined(LT_COMPILE_AVX512)
  return (uvec)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)nibbles);
#elif defined(LT_COMPILE_AVX2)
  return (uvec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)nibbles);
#elif defined(LT_COMPILE_NEON)
  return (uvec)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)nibbles);
#else
  /* With no byte shuffle, arithmetic is quicker than 16 loads: this cubic gives each entry of the table. */
  typedef uint16_t shorts __attribute__((vector_size(16)));
  shorts levels = {0};
  LT_UNROLLED for (int shift = 0; shift <= 8; shift += 8) {
    shorts n = (shorts)nibbles >> shift & 15;
    levels |= (((18 * n - 425) * n + 5823) * n + 400) >> 9 << shift;
  }
  return (uvec)levels;
#endif
}

/* The unsigned bytes of columns 4 * word to 4 * word + 3 of a block of integers. */
LT_INLINE uvec load_bytes(lt_format format, const uint8_t *block, int word, int part) {
  if (format == LT_FORMAT_INT8) return load_words(block, word, part);
  uvec nibbles = load_words(block, word % 4, part) >> (word / 4 * 4) & 0x0f0f0f0fU;
  return format == LT_FORMAT_INT4_UNEVEN ? look_up_levels(nibbles) : nibbles;
}

LT_INLINE vec load_scales(lt_format format, const uint8_t *block, int part) {
  const uint16_t *scales = (const uint16_t *)(block + lt_value_bytes(format)) + (int64_t)part * LT_LANES;
  return format == LT_FORMAT_INT4_AFFINE ? vec_load_float16(scales) : vec_load_bfloat16(scales);
}

/* Of a block of int4_affine, where they follow the scales. */
LT_INLINE vec load_minima(const uint8_t *block, int part) {
  return load_scales(LT_FORMAT_INT4_AFFINE, block, PANEL_VECTORS + part);
}

/* Prefetches to L2, which can have more misses outstanding than L1. */
LT_INLINE void fetch_to_second_cache(const uint8_t *from, int64_t bytes) {
  LT_UNROLLED for (int64_t byte = 0; byte < bytes; byte += LINE_BYTES) __builtin_prefetch(from + byte, 0, 2);
}

/* Prefetches the start of several streams, interleaved so that all are under way at once. */
LT_INLINE void fetch_side_by_side(const uint8_t *const *streams, int count, int64_t bytes) {
  for (int64_t byte = 0; byte < bytes; byte += LINE_BYTES)
    for (int i = 0; i < count; i++) fetch_to_second_cache(streams[i] + byte, LINE_BYTES);
}

LT_INLINE int zero_point(lt_format format) {
  return lt_formats[format].zero_point;
}

/* Multiplies a list of vectors by the Hadamard matrix of its length, a power of two. */
LT_INLINE void mix_vectors(vec *list, int count) {
  LT_UNROLLED for (int distance = 1; distance < count; distance *= 2) {
    LT_UNROLLED for (int i = 0; i < count; i++) {
      if (i & distance) continue;
      vec a = list[i], b = list[i + distance];
      list[i] = a + b, list[i + distance] = a - b;
    }
  }
}

/* The nearest integers, ties to even, for magnitudes under 2^22. Other values give garbage, but no trap. */
LT_INLINE ivec round_to_integers(vec v) {
  const vec shifter = vec_splat(0x1.8p23F);
  return (ivec)((uvec)(v + shifter) - (uvec)shifter);
}

/* 1 / scale, or 0 where that could overflow. */
LT_INLINE vec inverse_scale(vec scale) {
  return vec_select(vec_abs(scale) > 1e-37F, 1.0F / scale, vec_splat(0));
}

/* The nearest bfloat16, in the high half of each word. */
LT_INLINE uvec round_to_bfloat16(vec v) {
  uvec bits = (uvec)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uvec)vec_select((ivec)vec_abs(v) > 0x7f800000, (vec)(bits | 0x400000), (vec)rounded) & 0xffff0000U;
}

#endif
