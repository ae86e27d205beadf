/* Quantizing weights: the search for each block's scale, and error feedback. A function here works on the
   LT_LANES rows of a block that start at `values`, one in each lane; `part` says which rows of the panel they
   are.

   A search tries several "places" for the row's extreme value: the levels, or points between them, that the
   scale would map it to. */
#ifndef LT_KERNELS_ISA_ROUND_WEIGHTS_H
#define LT_KERNELS_ISA_ROUND_WEIGHTS_H

#include "kernels/isa/blocks.h"

LT_INLINE vec column_of(const float *values, int64_t column) {
  return vec_load(values + column * LT_PANEL_ROWS);
}

LT_INLINE void store_words(uint8_t *lines, int64_t line, int part, uvec words) {
  memcpy(lines + line * LINE_BYTES + part * sizeof words, &words, sizeof words);
}

LT_INLINE vec rounded_scale(vec scale) {
  return (vec)round_to_bfloat16(scale);
}

/* Writes a block's unsigned codes, a column in each vector, and its scales, which are bfloat16 values. */
LT_INLINE void store_block(lt_format format, const uvec codes[LT_BLOCK_COLUMNS], vec scales, int part,
                           uint8_t *block) {
  for (int64_t line = 0; line < lt_value_bytes(format) / LINE_BYTES; line++) {
    uvec bytes = {0};
    LT_UNROLLED for (int i = 0; i < 4; i++) {
      bytes |= codes[4 * line + i] << 8 * i;
      if (lt_formats[format].bits == 4) bytes |= codes[4 * line + i + 16] << (8 * i + 4);
    }
    store_words(block, line, part, bytes);
  }
  uint16_t *stored = (uint16_t *)(block + lt_value_bytes(format));
  for (int i = 0; i < LT_LANES; i++) stored[part * LT_LANES + i] = (uint16_t)(((uvec)scales)[i] >> 16);
}

/* The value of each row that is furthest from 0, or its NaN. */
static vec extreme_value(const float *values) {
  vec extreme = vec_splat(0);
  for (int j = 0; j < LT_BLOCK_COLUMNS; j++) {
    vec value = column_of(values, j);
    extreme = vec_select((ivec)vec_abs(value) > (ivec)vec_abs(extreme), value, extreme);
  }
  return extreme;
}

LT_INLINE vec clamp(vec value, float lowest, float highest) {
  return vec_min(vec_max(value, vec_splat(lowest)), vec_splat(highest));
}

/* int8 -------------------------------------------------------------------------------------------------- */

LT_INLINE ivec nearest_byte(vec value) {
  return round_to_integers(clamp(value, -128, 127));
}

/* Keeps the place that loses least without making a half too long; the last never does. Packing the rounded
   values again finds the same place, where nothing is lost. */
static vec search_int8_scale(const float *values) {
  static const float places[] = {-128, -120, -112, -104, -94, -82, -55};
  vec extreme = extreme_value(values), best = extreme, least = vec_splat(INFINITY);
  for (size_t i = 0; i < LT_COUNT_OF(places); i++) {
    vec scale = rounded_scale(extreme / places[i]), inverse = inverse_scale(scale);
    vec squares[2] = {0}, errors[2] = {0};
    LT_UNROLLED for (int j = 0; j < LT_BLOCK_COLUMNS; j++) {
      vec value = column_of(values, j) * inverse, level = __builtin_convertvector(nearest_byte(value), vec);
      squares[j / 2 % 2] = vec_fma(level, level, squares[j / 2 % 2]);
      errors[j % 2] += (value - level) * (value - level);
    }
    vec loss = (errors[0] + errors[1]) / (places[i] * places[i]);
    ivec better = (vec_max(squares[0], squares[1]) <= LT_HALF_LENGTH * LT_HALF_LENGTH) & (loss < least);
    best = vec_select(better, scale, best), least = vec_select(better, loss, least);
  }
  return rounded_scale(best);
}

static void write_int8(const float *values, int part, uint8_t *block) {
  vec scales = search_int8_scale(values), inverse = inverse_scale(scales);
  uvec codes[LT_BLOCK_COLUMNS];
  for (int j = 0; j < LT_BLOCK_COLUMNS; j++)
    codes[j] = (uvec)(nearest_byte(column_of(values, j) * inverse) + zero_point(LT_FORMAT_INT8));
  store_block(LT_FORMAT_INT8, codes, scales, part, block);
}

/* int4_uneven ------------------------------------------------------------------------------------------- */

/* The code of the nearest level, or next to a midpoint perhaps of the other neighbour. On each side of 0, a
   parabola takes the midpoints between levels to within 0.07 of the halves between their codes. */
LT_INLINE uvec nearest_code(vec value) {
  value = clamp(value, lt_uneven_levels[0], lt_uneven_levels[15]);
  vec slope = vec_select(value < 0, vec_splat(0.2135F), vec_splat(0.2085F));
  return (uvec)round_to_integers(value * (slope - 0.00128F * vec_abs(value))) + 8;
}

LT_INLINE vec level_of(uvec code) {
  return __builtin_convertvector((ivec)(look_up_levels(code) & 255) - zero_point(LT_FORMAT_INT4_UNEVEN), vec);
}

/* Fits a scale to each place by least squares, and keeps the best. Each error counts by the magnitude of its
   value: plain squares clip the largest weights, which matter most to a model. */
static vec search_uneven_scale(const float *values) {
  static const float places[] = {-56, -60, -53, -50, -45, 47, 50, 44};
  vec extreme = extreme_value(values), unit = inverse_scale(extreme);
  vec best = extreme / places[0], best_fit = vec_splat(0);
  for (size_t i = 0; i < LT_COUNT_OF(places); i++) {
    vec cross = vec_splat(0), square = vec_splat(0);
    for (int j = 0; j < LT_BLOCK_COLUMNS; j++) {
      vec relative = column_of(values, j) * unit, level = level_of(nearest_code(relative * places[i]));
      vec weighted = vec_abs(relative) * level;
      cross = vec_fma(relative, weighted, cross);
      square = vec_fma(level, weighted, square);
    }
    vec scale = cross / square, fit = scale * cross;
    best = vec_select(fit > best_fit, scale * extreme, best);
    best_fit = vec_max(fit, best_fit);
  }
  return rounded_scale(best);
}

static void write_uneven(const float *values, int part, uint8_t *block) {
  vec scales = search_uneven_scale(values), inverse = inverse_scale(scales);
  uvec codes[LT_BLOCK_COLUMNS];
  for (int j = 0; j < LT_BLOCK_COLUMNS; j++) codes[j] = nearest_code(column_of(values, j) * inverse);
  store_block(LT_FORMAT_INT4_UNEVEN, codes, scales, part, block);
}

/* Error feedback -----------------------------------------------------------------------------------------

   A row's errors e cost its outputs |U e|^2, and term k of that is U[k][k]^2 (e[k] + sum of e[j] U[k][j] /
   U[k][k] over j > k)^2. So with the later columns settled, column k is best rounded towards its value plus
   that sum. */

/* The part of U that lies within a block. */
typedef struct {
  float shares[LT_BLOCK_COLUMNS][LT_BLOCK_COLUMNS]; /* [j][k] = U[k][j] / U[k][k], for k < j */
  float costs[LT_BLOCK_COLUMNS];                    /* U[k][k]^2 */
} block_factor;

/* targets[32][16] = the block's values plus the feedback from all later blocks. */
static void aim_block(const lt_feedback *f, int64_t lane, float *targets) {
  enum { AT_ONCE = 8 };
  for (int64_t k = 0; k < LT_BLOCK_COLUMNS; k += AT_ONCE) {
    const float *rows = f->factor + (f->column + k) * f->columns;
    vec sums[AT_ONCE] = {0};
    for (int64_t j = f->column + LT_BLOCK_COLUMNS; j < f->columns; j++) {
      vec error = column_of(f->errors + lane, j);
      LT_UNROLLED for (int64_t i = 0; i < AT_ONCE; i++) sums[i] =
          vec_fma(error, vec_splat(rows[i * f->columns + j]), sums[i]);
    }
    LT_UNROLLED for (int64_t i = 0; i < AT_ONCE; i++) {
      vec feedback = sums[i] / rows[i * f->columns + f->column + k + i];
      vec_store(targets + (k + i) * LT_PANEL_ROWS, column_of(f->values + lane, k + i) + feedback);
    }
  }
}

/* Rounds a block at one scale, and returns what that costs. */
static vec round_in_turn(const block_factor *factor, const float *values, const float *first_targets,
                         vec scale, uvec codes[LT_BLOCK_COLUMNS]) {
  vec targets[LT_BLOCK_COLUMNS], inverse = inverse_scale(scale), cost = vec_splat(0);
  for (int k = 0; k < LT_BLOCK_COLUMNS; k++) targets[k] = column_of(first_targets, k);
  for (int j = LT_BLOCK_COLUMNS - 1; j >= 0; j--) {
    codes[j] = nearest_code(targets[j] * inverse);
    vec rounded = level_of(codes[j]) * scale, error = column_of(values, j) - rounded,
        miss = targets[j] - rounded;
    cost = vec_fma(miss * miss, vec_splat(factor->costs[j]), cost);
    for (int k = j - 1; k >= 0; k--) targets[k] = vec_fma(error, vec_splat(factor->shares[j][k]), targets[k]);
  }
  return cost;
}

/* Each place is tried with the feedback inside the block, so it is judged by what it would really cost. */
static void write_part_with_feedback(const lt_feedback *f, const block_factor *factor, int part,
                                     uint8_t *block) {
  static const float places[] = {-56, -64, -61, -58.5F, -54,   -52,   -50,   -48,
                                 -46, -44, 53,  50.5F,  48.5F, 46.5F, 44.5F, 42};
  const int64_t lane = (int64_t)part * LT_LANES;
  const float *values = f->values + lane;
  _Alignas(64) float targets[LT_BLOCK_VALUES];
  uvec codes[LT_BLOCK_COLUMNS];
  aim_block(f, lane, targets);
  vec extreme = extreme_value(targets), best = rounded_scale(extreme / places[0]),
      least = vec_splat(INFINITY);
  for (size_t i = 0; i < LT_COUNT_OF(places); i++) {
    vec scale = rounded_scale(extreme / places[i]),
        cost = round_in_turn(factor, values, targets, scale, codes);
    best = vec_select(cost < least, scale, best), least = vec_min(cost, least);
  }
  round_in_turn(factor, values, targets, best, codes);
  for (int64_t k = 0; k < LT_BLOCK_COLUMNS; k++)
    vec_store(f->errors + (f->column + k) * LT_PANEL_ROWS + lane,
              column_of(values, k) - level_of(codes[k]) * best);
  store_block(LT_FORMAT_INT4_UNEVEN, codes, best, part, block);
}

static void write_with_feedback(const lt_feedback *f, uint8_t *block) {
  block_factor factor;
  for (int64_t k = 0; k < LT_BLOCK_COLUMNS; k++) {
    const float *row = f->factor + (f->column + k) * f->columns + f->column;
    float inverse = 1 / row[k];
    factor.costs[k] = row[k] * row[k];
    for (int64_t j = k + 1; j < LT_BLOCK_COLUMNS; j++) factor.shares[j][k] = row[j] * inverse;
  }
  for (int part = 0; part < PANEL_VECTORS; part++) write_part_with_feedback(f, &factor, part, block);
}

#endif
