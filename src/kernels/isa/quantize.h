/* Quantizing a row of x for products with integer weights.

   A block alone would be one long chain of dependent steps. So a run of blocks goes through each step
   together, and what has one value for each block is computed with a block in each lane. */
#ifndef LT_KERNELS_ISA_QUANTIZE_H
#define LT_KERNELS_ISA_QUANTIZE_H

#include "kernels/isa/dot.h"
#include "kernels/linear.h"

enum { BLOCK_VECTORS = LT_BLOCK_COLUMNS / LT_LANES, RUN_BLOCKS = 32 };

typedef struct {
  int64_t count;
  vec values[RUN_BLOCKS][BLOCK_VECTORS];
  vec partial[RUN_BLOCKS + LT_LANES]; /* a block's largest value or its sum, still spread over the lanes */
  float scales[RUN_BLOCKS], inverses[RUN_BLOCKS];
  uint32_t offsets[RUN_BLOCKS];
} block_run;

/* Lanes ------------------------------------------------------------------------------------------------- */

/* Lane i takes element indices[i] of a followed by b. */
LT_INLINE vec shuffle(vec a, vec b, ivec indices) {
#if defined(__clang__)
  vec shuffled = a;
  LT_UNROLLED for (int i = 0; i < LT_LANES; i++) shuffled[i] =
      (indices[i] < LT_LANES ? a : b)[indices[i] % LT_LANES];
  return shuffled;
#else
  return __builtin_shuffle(a, b, indices);
#endif
}

/* Lane i takes lane i ^ distance. */
LT_INLINE vec swap_lanes(vec v, int distance) {
  return shuffle(v, v, vec_lanes() ^ distance);
}

/* Of each two lanes that are `distance` apart, the one on that side: a's goes to the lower, b's to the upper.
 */
LT_INLINE vec side_of(vec a, vec b, int distance, int side) {
  ivec lanes = vec_lanes();
  return shuffle(a, b, (lanes & ~distance) + side * distance + (((lanes & distance) != 0) & LT_LANES));
}

/* The larger of two values that have no sign. NaN counts as the largest. */
LT_INLINE vec larger_magnitude(vec a, vec b) {
#if defined(LT_COMPILE_AVX512)
  return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(LT_COMPILE_AVX2)
  return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
  return vec_select((ivec)a > (ivec)b, a, b);
#endif
}

/* Lane i of halves[h] becomes the sum, or the largest, of the lanes of partial[i] that are in half h. */
LT_INLINE void reduce_halves(const vec partial[LT_LANES], bool largest, vec halves[2]) {
  vec list[LT_LANES];
  LT_UNROLLED for (int i = 0; i < LT_LANES; i++) list[i] = partial[i];
  LT_UNROLLED for (int distance = LT_LANES / 2; distance > 0; distance /= 2) {
    LT_UNROLLED for (int i = 0; i < LT_LANES; i++) {
      if (distance == 2 || (i & ~2) >= distance) continue;
      vec a = side_of(list[i], list[i + distance], distance, 0),
          b = side_of(list[i], list[i + distance], distance, 1);
      list[i] = largest ? larger_magnitude(a, b) : a + b;
    }
  }
  halves[0] = side_of(list[0], list[2], 2, 0), halves[1] = side_of(list[0], list[2], 2, 1);
}

/* The steps --------------------------------------------------------------------------------------------- */

/* lt_mix of one block. */
LT_INLINE void mix(vec values[BLOCK_VECTORS]) {
  LT_UNROLLED for (int distance = 1; distance < LT_LANES; distance *= 2) {
    vec signs = vec_select((vec_lanes() & distance) != 0, vec_splat(-1), vec_splat(1));
    LT_UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) values[i] =
        vec_fma(values[i], signs, swap_lanes(values[i], distance));
  }
  mix_vectors(values, BLOCK_VECTORS);
}

/* With `paired`, the sums of neighbours count among a block's values: vpmaddubsw saturates unless two inputs
   times 255 fit 16 bits. */
LT_INLINE void read_block(lt_format format, bool paired, const float *x, block_run *run, int64_t block) {
  vec values[BLOCK_VECTORS], largest = vec_splat(0);
  LT_UNROLLED for (int64_t i = 0; i < BLOCK_VECTORS; i++) values[i] = vec_load(x + i * LT_LANES);
  if (format == LT_FORMAT_INT8) mix(values);
  LT_UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
    largest = larger_magnitude(largest, vec_abs(values[i]));
    if (paired) largest = larger_magnitude(largest, vec_abs(values[i] + swap_lanes(values[i], 1)));
    run->values[block][i] = values[i];
  }
  run->partial[block] = largest;
}

LT_INLINE void read_run(lt_format format, bool paired, const float *x, int64_t columns, block_run *run) {
  run->count = lt_divide_up(columns, LT_BLOCK_COLUMNS);
  float last[LT_BLOCK_COLUMNS];
  for (int64_t block = 0; block < run->count; block++, x += LT_BLOCK_COLUMNS, columns -= LT_BLOCK_COLUMNS) {
    __builtin_prefetch(x + 16L * LT_BLOCK_COLUMNS);
    __builtin_prefetch(x + 16L * LT_BLOCK_COLUMNS + 16);
    if (columns < LT_BLOCK_COLUMNS) x = memcpy(memset(last, 0, sizeof last), x, columns * sizeof *x);
    read_block(format, paired, x, run, block);
  }
  LT_UNROLLED for (int i = 0; i < LT_LANES - 1; i++) run->partial[run->count + i] = vec_splat(0);
}

LT_INLINE void set_scales(block_run *run, int64_t first, vec scales) {
  vec_store(run->scales + first, scales);
  vec_store(run->inverses + first, inverse_scale(scales));
}

/* The smallest scales at which the values fit bytes. */
LT_INLINE void choose_scales(block_run *run) {
  for (int64_t first = 0; first < run->count; first += LT_LANES) {
    vec largest[2];
    reduce_halves(run->partial + first, true, largest);
    set_scales(run, first, larger_magnitude(largest[0], largest[1]) * (1.0F / 127));
  }
}

/* Widens the scales until each half of a block, times that of any weight, fits 16 bits: a dot product is
   at most the product of the lengths (Cauchy-Schwarz). Rounding 16 values can add 2 to theirs. */
LT_INLINE void shorten_halves(block_run *run) {
  const float longest = (float)INT16_MAX / LT_HALF_LENGTH - 2.01F;
  for (int64_t block = 0; block < run->count; block++) {
    vec squares = vec_splat(0);
    LT_UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
      vec level = run->values[block][i] * run->inverses[block];
      squares = vec_fma(level, level, squares);
    }
    run->partial[block] = squares;
  }
  for (int64_t first = 0; first < run->count; first += LT_LANES) {
    vec squares[2];
    reduce_halves(run->partial + first, false, squares);
    vec excess = vec_sqrt(vec_max(squares[0], squares[1])) * (1 / longest);
    set_scales(run, first, vec_load(run->scales + first) * vec_max(excess, vec_splat(1)));
  }
}

LT_INLINE void store_bytes(const ivec levels[BLOCK_VECTORS], int8_t *to) {
#if defined(LT_COMPILE_AVX512) && !defined(LT_EMULATE_X86)
  __m128i bytes[2] = {_mm512_cvtepi32_epi8((__m512i)levels[0]), _mm512_cvtepi32_epi8((__m512i)levels[1])};
  memcpy(to, &bytes[0], sizeof *bytes);
  memcpy(to + LT_LANES, &bytes[1], sizeof *bytes);
#elif defined(LT_COMPILE_AVX2)
  __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)levels[0], (__m256i)levels[1]),
                                     _mm256_packs_epi32((__m256i)levels[2], (__m256i)levels[3]));
  bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  memcpy(to, &bytes, sizeof bytes);
#else
  typedef int8_t narrow __attribute__((vector_size(LT_LANES)));
  LT_UNROLLED for (int64_t i = 0; i < BLOCK_VECTORS; i++) {
    narrow bytes = __builtin_convertvector(levels[i], narrow);
    memcpy(to + i * LT_LANES, &bytes, sizeof bytes);
  }
#endif
}

/* A block that isn't finite gets any bytes: its scale spoils the product. */
LT_INLINE void round_values(block_run *run, lt_input_block *to) {
  for (int64_t block = 0; block < run->count; block++) {
    ivec levels[BLOCK_VECTORS];
    uvec total = {0};
    LT_UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
      levels[i] = round_to_integers(run->values[block][i] * run->inverses[block]);
      total += (uvec)levels[i];
    }
    store_bytes(levels, to[block].values);
    run->partial[block] = __builtin_convertvector((ivec)total, vec);
  }
}

LT_INLINE void find_offsets(lt_format format, bool native, block_run *run) {
  for (int64_t first = 0; first < run->count; first += LT_LANES) {
    vec sums[2];
    reduce_halves(run->partial + first, false, sums);
    uvec low = (uvec)round_to_integers(sums[0] * (float)-zero_point(format)),
         high = (uvec)round_to_integers(sums[1] * (float)-zero_point(format));
    uvec offsets = dot_in_halves(native) ? (low & 0xffff) | high << 16 : low + high;
    if (format == LT_FORMAT_INT4_AFFINE)
      offsets = (uvec)((sums[0] + sums[1]) * vec_load(run->scales + first));
    memcpy(run->offsets + first, &offsets, sizeof offsets);
  }
}

LT_INLINE void quantize_row(lt_format format, bool native, const float *x, int64_t columns,
                            lt_input_block *to) {
  enum { RUN_COLUMNS = RUN_BLOCKS * LT_BLOCK_COLUMNS };
  /* Plain nibbles are so small that their sums always fit. */
  const bool limited = (format == LT_FORMAT_INT8 || format == LT_FORMAT_INT4_UNEVEN) && dot_in_halves(native);
  block_run run;
  for (; columns > 0; columns -= RUN_COLUMNS, x += RUN_COLUMNS, to += RUN_BLOCKS) {
    read_run(format, limited && format == LT_FORMAT_INT8, x, lt_min(columns, RUN_COLUMNS), &run);
    choose_scales(&run);
    if (limited) shorten_halves(&run);
    round_values(&run, to);
    find_offsets(format, native, &run);
    for (int64_t i = 0; i < run.count; i++) to[i].scale = run.scales[i], to[i].offset = run.offsets[i];
  }
}

#endif
