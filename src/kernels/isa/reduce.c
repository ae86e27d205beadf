#include "kernels/reduce.h"

#include "base/sizes.h"
#include "kernels/isa/functions.h"

#include <stdbool.h>

enum { RUN = 512, PAIR = 2 * LT_LANES };

static double sum(const float *x, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count;) {
    vec even = {0}, odd = {0};
    int64_t end = lt_min(count, i + RUN);
    for (; i + PAIR <= end; i += PAIR) even += vec_load(x + i), odd += vec_load(x + i + LT_LANES);
    for (; i < end; i += LT_LANES) even += vec_load_first(x + i, end - i, 0);
    total += vec_sum(even + odd);
  }
  return total;
}

static void accumulate(double *restrict totals, const float *restrict x, int64_t count) {
  int64_t i = 0;
  for (; i + LT_LANES <= count; i += LT_LANES)
    for (int lane = 0; lane < LT_LANES; lane++) totals[i + lane] += x[i + lane];
  for (; i < count; i++) totals[i] += x[i];
}

static int64_t find_extreme(const float *x, int64_t count, float sign) {
  vec best = vec_splat(-INFINITY);
  ivec starts = {0}, unordered = {0};
  for (int64_t i = 0; i < count; i += LT_LANES) {
    vec v = sign * vec_load_first(x + i, count - i, -sign * INFINITY);
    ivec better = v > best;
    starts = (better & (int32_t)i) | (~better & starts);
    best = vec_max(v, best);
    unordered |= vec_is_nan(v);
  }
  float top = vec_largest(best);
  int64_t index = count;
  bool has_nan = false;
  for (int lane = 0; lane < LT_LANES; lane++) {
    if (best[lane] == top) index = lt_min(index, starts[lane] + lane);
    has_nan = has_nan || unordered[lane];
  }
  if (has_nan)
    for (index = 0; index < count - 1 && !isnan(x[index]);) index++;
  return index;
}

static float largest(const float *x, int64_t count) {
  vec even = vec_splat(-INFINITY), odd = even;
  int64_t i = 0;
  for (; i + PAIR <= count; i += PAIR)
    even = vec_max(vec_load(x + i), even), odd = vec_max(vec_load(x + i + LT_LANES), odd);
  for (; i < count; i += LT_LANES) even = vec_max(vec_load_first(x + i, count - i, -INFINITY), even);
  return vec_largest(vec_max(even, odd));
}

static double exponentiate(float *y, const float *x, int64_t count, float shift, float scale) {
  int64_t i = 0;
  for (; i + LT_LANES <= count; i += LT_LANES) vec_store(y + i, vec_exp((vec_load(x + i) - shift) * scale));
  if (i < count)
    vec_store_first(y + i, vec_exp((vec_load_first(x + i, count - i, 0) - shift) * scale), count - i);
  return sum(y, count);
}

static void rescale(float *y, const float *x, int64_t count, float shift, float scale, float offset) {
  int64_t i = 0;
  for (; i + LT_LANES <= count; i += LT_LANES) vec_store(y + i, (vec_load(x + i) - shift) * scale + offset);
  for (; i < count; i++) y[i] = (x[i] - shift) * scale + offset;
}

static double dot(const float *a, const float *b, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count;) {
    vec part = {0};
    for (int64_t end = lt_min(count, i + RUN); i < end; i += LT_LANES)
      part = vec_fma(vec_load_first(a + i, end - i, 0), vec_load_first(b + i, end - i, 0), part);
    total += vec_sum(part);
  }
  return total;
}

static void softmax_backward(float *dx, const float *dy, const float *y, int64_t count) {
  float mean = (float)dot(dy, y, count);
  for (int64_t i = 0; i < count; i += LT_LANES) {
    vec change = vec_load_first(dy + i, count - i, 0) - mean;
    vec_store_first(dx + i, change * vec_load_first(y + i, count - i, 0), count - i);
  }
}

static void log_softmax_backward(float *dx, const float *dy, const float *y, int64_t count) {
  float total = (float)sum(dy, count);
  for (int64_t i = 0; i < count; i += LT_LANES) {
    vec share = total * vec_exp(vec_load_first(y + i, count - i, 0));
    vec_store_first(dx + i, vec_load_first(dy + i, count - i, 0) - share, count - i);
  }
}

const lt_reduce_kernels LT_PER_ISA(lt_reduce_portable, lt_reduce_avx2, lt_reduce_avx512, lt_reduce_neon) = {
    sum, accumulate, find_extreme, largest, exponentiate, rescale, softmax_backward, log_softmax_backward};
