/* Each kernel has a function for one vector, of which `left` lanes count. It is called with a constant for
   the whole vectors, so only the last one pays for being partial. */
#include "kernels/rows.h"
#include "base/sizes.h"
#include "kernels/isa/softmax.h"

/* Calls step(at, left, ...) for each vector of `count` floats. */
#define EACH_VECTOR(count, step, ...)                                                                        \
  do {                                                                                                       \
    int64_t at = 0, end = (count);                                                                           \
    for (; at + LT_LANES <= end; at += LT_LANES) step(at, LT_LANES, __VA_ARGS__);                            \
    if (at < end) step(at, end - at, __VA_ARGS__);                                                           \
  } while (0)

/* Reductions keep four chains going, to hide the latency of each step. */
enum { CHAINS = 4, STRIP = CHAINS * LT_LANES };

/* The sum of x - centre, or of its squares. */
LT_INLINE float sum_about(const float *x, int64_t count, float centre, bool squared) {
  vec sums[CHAINS] = {0};
  int64_t at = 0;
  for (; at + STRIP <= count; at += STRIP) LT_UNROLLED
  for (int64_t i = 0; i < CHAINS; i++) {
    vec value = vec_load(x + at + i * LT_LANES) - centre;
    sums[i] = squared ? vec_fma(value, value, sums[i]) : sums[i] + value;
  }
  vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; at < count; at += LT_LANES) {
    vec value = vec_load_first(x + at, count - at, centre) - centre;
    sum = squared ? vec_fma(value, value, sum) : sum + value;
  }
  return vec_sum(sum);
}

static double sum_of_squares(const float *x, int64_t count) {
  enum { PIECE = 2048 }; /* short enough for single precision */
  double sum = 0;
  for (int64_t at = 0; at < count; at += PIECE) sum += sum_about(x + at, lt_min(PIECE, count - at), 0, true);
  return sum;
}

/* Norms. */

typedef struct {
  float mean, inverse_deviation;
} moments;

LT_INLINE moments measure_row(const lt_norm *norm, const float *x) {
  float width = (float)norm->width, mean = norm->centred ? sum_about(x, norm->width, 0, false) / width : 0;
  return (moments){mean, 1 / sqrtf(sum_about(x, norm->width, mean, true) / width + norm->epsilon)};
}

LT_INLINE vec standardized(int64_t at, int64_t left, const float *x, moments row) {
  return (vec_load_first(x + at, left, row.mean) - row.mean) * row.inverse_deviation;
}

LT_INLINE vec with_gain(int64_t at, int64_t left, vec value, const float *gain) {
  return gain ? value * vec_load_first(gain + at, left, 0) : value;
}

LT_INLINE void norm_vector(int64_t at, int64_t left, lt_norm norm, moments row, float *y, const float *x) {
  vec value = with_gain(at, left, standardized(at, left, x, row), norm.gain);
  vec_store_first(y + at, norm.bias ? value + vec_load_first(norm.bias + at, left, 0) : value, left);
}

static void norm_forward(const lt_norm *given, float *y, const float *x) {
  const lt_norm norm = *given;
  moments row = measure_row(&norm, x);
  EACH_VECTOR(norm.width, norm_vector, norm, row, y, x);
}

typedef struct {
  lt_norm norm;
  moments row;
  const float *grad_y, *x;
  vec plain, along_x; /* the sums, and later the means, of the gradient before the gain, and of it times x */
} norm_gradient;

LT_INLINE void project_vector(int64_t at, int64_t left, norm_gradient *state, float *sums) {
  vec x = standardized(at, left, state->x, state->row), grad = vec_load_first(state->grad_y + at, left, 0);
  if (sums) {
    float *gain = sums + at, *bias = gain + state->norm.width;
    vec_store_first(gain, vec_fma(grad, x, vec_load_first(gain, left, 0)), left);
    vec_store_first(bias, grad + vec_load_first(bias, left, 0), left);
  }
  grad = with_gain(at, left, grad, state->norm.gain);
  state->plain += grad;
  state->along_x += grad * x;
}

LT_INLINE void norm_backward_vector(int64_t at, int64_t left, const norm_gradient *state, float *grad_x) {
  vec grad = with_gain(at, left, vec_load_first(state->grad_y + at, left, 0), state->norm.gain);
  grad -= vec_fma(standardized(at, left, state->x, state->row), state->along_x, state->plain);
  vec_store_first(grad_x + at, grad * state->row.inverse_deviation, left);
}

static void norm_backward(const lt_norm *norm, float *grad_x, float *sums, const float *grad_y,
                          const float *x) {
  norm_gradient state = {.norm = *norm, .row = measure_row(norm, x), .grad_y = grad_y, .x = x};
  EACH_VECTOR(state.norm.width, project_vector, &state, sums);
  state.plain = vec_splat(state.norm.centred ? vec_sum(state.plain) / (float)state.norm.width : 0);
  state.along_x = vec_splat(vec_sum(state.along_x) / (float)state.norm.width);
  EACH_VECTOR(state.norm.width, norm_backward_vector, &state, grad_x);
}

/* Rotary positions. */

LT_INLINE void rotate_halves(int64_t at, int64_t left, lt_rotation rotation, float sign, float *y,
                             const float *x) {
  vec cos = vec_load_first(rotation.cos + at, left, 0),
      sin = vec_load_first(rotation.sin + at, left, 0) * sign;
  vec a = vec_load_first(x + at, left, 0), b = vec_load_first(x + rotation.pairs + at, left, 0);
  vec_store_first(y + at, a * cos - b * sin, left);
  vec_store_first(y + rotation.pairs + at, b * cos + a * sin, left);
}

static void rotate_neighbours(lt_rotation rotation, float sign, float *y, const float *x) {
  for (int64_t i = 0; i < rotation.pairs; i++) {
    float cos = rotation.cos[i], sin = rotation.sin[i] * sign, a = x[2 * i], b = x[2 * i + 1];
    y[2 * i] = a * cos - b * sin;
    y[2 * i + 1] = b * cos + a * sin;
  }
}

static void rotate(const lt_rotation *given, float *y, const float *x) {
  const lt_rotation rotation = *given;
  float sign = rotation.inverse ? -1 : 1;
  if (rotation.interleaved)
    rotate_neighbours(rotation, sign, y, x);
  else
    EACH_VECTOR(rotation.pairs, rotate_halves, rotation, sign, y, x);
  int64_t turned = 2 * rotation.pairs;
  if (turned < rotation.width) memmove(y + turned, x + turned, (size_t)(rotation.width - turned) * sizeof *y);
}

/* Softmax, for cross-entropy. */

static float largest_of(const float *x, int64_t count) {
  vec lowest = vec_splat(LT_LOWEST_SCORE), chains[CHAINS] = {lowest, lowest, lowest, lowest};
  int64_t at = 0;
  for (; at + STRIP <= count; at += STRIP) LT_UNROLLED
  for (int64_t i = 0; i < CHAINS; i++) chains[i] = vec_max(vec_load(x + at + i * LT_LANES), chains[i]);
  vec largest = vec_max(vec_max(chains[0], chains[1]), vec_max(chains[2], chains[3]));
  for (; at < count; at += LT_LANES)
    largest = vec_max(vec_load_first(x + at, count - at, -INFINITY), largest);
  return vec_largest(largest);
}

LT_INLINE void add_weights(int64_t at, int64_t left, vec *total, const float *x, vec largest) {
  *total += vec_softmax_weight(vec_load_first(x + at, left, -INFINITY), largest);
}

static lt_softmax summarize_softmax(const float *x, int64_t count) {
  enum { PIECE = 64 * LT_LANES }; /* so that many small weights are not lost beside the largest */
  vec largest = vec_splat(largest_of(x, count));
  double total = 0;
  for (int64_t first = 0; first < count; first += PIECE) {
    vec piece = vec_splat(0);
    EACH_VECTOR(lt_min(PIECE, count - first), add_weights, &piece, x + first, largest);
    total += vec_sum(piece);
  }
  return (lt_softmax){largest[0], (float)total};
}

LT_INLINE void softmax_vector(int64_t at, int64_t left, float *y, const float *x, float largest,
                              float factor) {
  vec_store_first(y + at, vec_softmax_weight(vec_load_first(x + at, left, 0), vec_splat(largest)) * factor,
                  left);
}

static void scaled_softmax(float *y, const float *x, int64_t count, float largest, float factor) {
  EACH_VECTOR(count, softmax_vector, y, x, largest, factor);
}

/* AdamW, in the order of torch.optim.AdamW's operations. */

LT_INLINE void adamw_vector(int64_t at, int64_t left, const lt_adamw *step, lt_adamw_state after,
                            lt_adamw_state before, const float *grads) {
  vec grad = vec_load_first(grads + at, left, 0) * step->grad_scale;
  vec mean = vec_load_first(before.mean + at, left, 0), square = vec_load_first(before.square + at, left, 0);
  vec parameter = vec_load_first(before.parameter + at, left, 0) * step->decay;
  mean = vec_fma(vec_splat(step->mean_weight), grad - mean, mean);
  square = vec_fma(step->square_weight * grad, grad, square * step->beta2);
  vec denominator = vec_sqrt(square) / step->root_correction + step->epsilon;
  vec_store_first(after.parameter + at, parameter - step->step_size * mean / denominator, left);
  vec_store_first(after.mean + at, mean, left);
  vec_store_first(after.square + at, square, left);
}

static void adamw(const lt_adamw *given, lt_adamw_state after, lt_adamw_state before, const float *grad,
                  int64_t count) {
  const lt_adamw step = *given;
  EACH_VECTOR(count, adamw_vector, &step, after, before, grad);
}

const lt_row_kernels LT_PER_ISA(lt_rows_portable, lt_rows_avx2, lt_rows_avx512, lt_rows_neon) = {
    norm_forward, norm_backward, rotate, summarize_softmax, scaled_softmax, adamw, sum_of_squares};
