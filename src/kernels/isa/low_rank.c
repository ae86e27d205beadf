#include "kernels/low_rank.h"
#include "base/sizes.h"
#include "kernels/isa/vector.h"

/* Independent sums, which hide the latency of the additions. */
enum { SUMS = 4 };

/* Elements of a factor's row from `at` on, and zeros past its end. */
LT_INLINE vec load_factor(const lt_factor *factor, int64_t row, int64_t at, const lt_factor_type type) {
  int64_t first = row * factor->width + at, left = factor->width - at;
  if (type == LT_FACTOR_FLOAT32) return vec_load_first((const float *)factor->data + first, left, 0);
  uint16_t last[LT_LANES];
  const uint16_t *halves = (const uint16_t *)factor->data + first;
  if (left < LT_LANES) halves = memcpy(memset(last, 0, sizeof last), halves, (size_t)left * sizeof *last);
  return type == LT_FACTOR_FLOAT16 ? vec_load_float16(halves) : vec_load_bfloat16(halves);
}

LT_INLINE void down_from(float *hidden, lt_factor a, const float *x, float scale, const lt_factor_type type) {
  for (int64_t first = 0; first < a.rank; first += SUMS) {
    vec sums[SUMS] = {0};
    for (int64_t at = 0; at < a.width; at += LT_LANES) {
      vec part = vec_load_first(x + at, a.width - at, 0);
      LT_UNROLLED
      for (int i = 0; i < SUMS; i++)
        sums[i] = vec_fma(part, load_factor(&a, lt_min(first + i, a.rank - 1), at, type), sums[i]);
    }
    LT_UNROLLED
    for (int i = 0; i < SUMS; i++) hidden[lt_min(first + i, a.rank - 1)] = vec_sum(sums[i]) * scale;
  }
}

LT_INLINE void up_from(float *y, lt_factor b, const float *hidden, const lt_factor_type type) {
  for (int64_t at = 0; at < b.width; at += LT_LANES) {
    vec sum = vec_splat(0);
    for (int64_t row = 0; row < b.rank; row++)
      sum = vec_fma(vec_splat(hidden[row]), load_factor(&b, row, at, type), sum);
    vec_store_first(y + at, vec_load_first(y + at, b.width - at, 0) + sum, b.width - at);
  }
}

static void down(float *hidden, const lt_factor *a, const float *x, float scale) {
  if (a->type == LT_FACTOR_FLOAT32)
    down_from(hidden, *a, x, scale, LT_FACTOR_FLOAT32);
  else if (a->type == LT_FACTOR_FLOAT16)
    down_from(hidden, *a, x, scale, LT_FACTOR_FLOAT16);
  else
    down_from(hidden, *a, x, scale, LT_FACTOR_BFLOAT16);
}

static void up(float *y, const lt_factor *b, const float *hidden) {
  if (b->type == LT_FACTOR_FLOAT32)
    up_from(y, *b, hidden, LT_FACTOR_FLOAT32);
  else if (b->type == LT_FACTOR_FLOAT16)
    up_from(y, *b, hidden, LT_FACTOR_FLOAT16);
  else
    up_from(y, *b, hidden, LT_FACTOR_BFLOAT16);
}

const lt_low_rank_kernels LT_PER_ISA(lt_low_rank_portable, lt_low_rank_avx2, lt_low_rank_avx512,
                                     lt_low_rank_neon) = {down, up};
