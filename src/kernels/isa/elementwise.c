#include "kernels/elementwise.h"

#include "kernels/isa/functions.h"

LT_INLINE vec truth(ivec mask) {
  return (vec)(mask & (ivec)vec_splat(1));
}

/* These two give NaN if either argument is. */
LT_INLINE vec minimum(vec a, vec b) {
  return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

LT_INLINE vec maximum(vec a, vec b) {
  return vec_select(vec_is_nan(a), a, vec_max(a, b));
}

/* Adding 2^23 drops the fraction, which larger floats don't have. */
LT_INLINE vec round_to_even(vec x) {
  return vec_select(vec_abs(x) < 0x1p23F, vec_with_sign_of((vec_abs(x) + 0x1p23F) - 0x1p23F, x), x);
}

LT_INLINE vec round_down(vec x) {
  vec nearest = round_to_even(x);
  return nearest - truth(nearest > x);
}

/* For what the C library does exactly and a short polynomial would not, such as the sine of a large angle. */
LT_INLINE vec by_lane(float (*function)(float, float), vec a, vec b) {
  float x[LT_LANES], y[LT_LANES];
  vec_store(x, a), vec_store(y, b);
  for (int i = 0; i < LT_LANES; i++) x[i] = function(x[i], y[i]);
  return vec_load(x);
}

LT_INLINE vec each_lane(float (*function)(float), vec a) {
  float x[LT_LANES];
  vec_store(x, a);
  for (int i = 0; i < LT_LANES; i++) x[i] = function(x[i]);
  return vec_load(x);
}

static float modulo(float a, float b) {
  float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* max(x, 0) + log(1 + exp(-|x|)), with what the sum in the logarithm rounds away put back. */
LT_INLINE vec softplus(vec x) {
  vec small = vec_exp(-vec_abs(x)), sum = 1.0F + small;
  return vec_max(vec_splat(0), x) + (vec_log(sum) + (small - (sum - 1.0F)) / sum);
}

LT_INLINE vec gelu_slope(vec x) {
  return vec_fma(0.39894228F * x, vec_exp(-0.5F * x * x), vec_normal_cdf(x));
}

/* The derivative of x * sigmoid(u), given that of u. */
LT_INLINE vec gate_slope(vec x, vec u, vec u_slope) {
  vec gate = vec_sigmoid(u);
  return vec_fma(gate * (1.0F - gate) * x, u_slope, gate);
}

LT_INLINE vec gelu_tanh_slope(vec x) {
  return gate_slope(x, vec_gelu_tanh_argument(x),
                    vec_fma(x * x, vec_splat(3 * 0.0713548163F), vec_splat(1.59576912F)));
}

/* Defines a loop over whole vectors that stores an expression of a, b and c. */
#define LOOP(name, expression)                                                                               \
  static void name(float *y, const float *as, const float *bs, const float *cs, int64_t count) {             \
    for (int64_t i = 0; i < count; i += LT_LANES) {                                                          \
      vec a = vec_load(as + i), b = vec_load(bs + i), c = vec_load(cs + i);                                  \
      (void)b, (void)c;                                                                                      \
      vec_store(y + i, expression);                                                                          \
    }                                                                                                        \
  }

LOOP(map_identity, a)
LOOP(map_add, a + b)
LOOP(map_sub, a - b)
LOOP(map_mul, (a * b))
LOOP(map_floor_divide, round_down(a / b))
LOOP(map_mod, by_lane(modulo, a, b))
LOOP(map_pow, by_lane(powf, a, b))
LOOP(map_neg, -a)
LOOP(map_abs, vec_abs(a))
LOOP(map_sign, truth(a > 0.0F) - truth(a < 0.0F))
LOOP(map_minimum, minimum(a, b))
LOOP(map_maximum, maximum(a, b))
LOOP(map_floor, round_down(a))
LOOP(map_relu, vec_activate(LT_RELU, a))
LOOP(map_eq, truth(a == b))
LOOP(map_ne, truth(a != b))
LOOP(map_lt, truth(a < b))
LOOP(map_le, truth(a <= b))
LOOP(map_gt, truth(a > b))
LOOP(map_ge, truth(a >= b))
LOOP(map_logical_and, truth((a != 0.0F) & (b != 0.0F)))
LOOP(map_logical_or, truth((a != 0.0F) | (b != 0.0F)))
LOOP(map_logical_not, truth(a == 0.0F))
LOOP(map_isfinite, truth(vec_abs(a) < INFINITY))
LOOP(map_where, vec_select(a != 0.0F, b, c))
LOOP(map_clamp, minimum(maximum(a, b), c))
LOOP(map_div, a / b)
LOOP(map_exp, vec_exp(a))
LOOP(map_log, vec_log(a))
LOOP(map_sqrt, vec_sqrt(a))
LOOP(map_rsqrt, 1.0F / vec_sqrt(a))
LOOP(map_sin, each_lane(sinf, a))
LOOP(map_cos, each_lane(cosf, a))
LOOP(map_tanh, vec_tanh(a))
LOOP(map_erf, vec_erf(a))
LOOP(map_sigmoid, vec_sigmoid(a))
LOOP(map_gelu, vec_activate(LT_GELU, a))
LOOP(map_gelu_tanh, vec_activate(LT_GELU_TANH, a))
LOOP(map_silu, vec_activate(LT_SILU, a))
LOOP(map_softplus, softplus(a))
LOOP(map_tanh_backward, (a * (1.0F - b * b)))
LOOP(map_sigmoid_backward, (a * (b * (1.0F - b))))
LOOP(map_relu_backward, vec_select(b <= 0.0F, vec_splat(0), a))
LOOP(map_gelu_backward, (a * gelu_slope(b)))
LOOP(map_gelu_tanh_backward, (a * gelu_tanh_slope(b)))
LOOP(map_silu_backward, (a * gate_slope(b, b, vec_splat(1))))
LOOP(map_softplus_backward, (a * vec_sigmoid(b)))
LOOP(map_round, round_to_even(a))
LOOP(map_atan2, by_lane(atan2f, a, b))
LOOP(map_log1p, each_lane(log1pf, a))
LOOP(map_expm1, each_lane(expm1f, a))
LOOP(map_log2, each_lane(log2f, a))
LOOP(map_log10, each_lane(log10f, a))
LOOP(map_tan, each_lane(tanf, a))
LOOP(map_asin, each_lane(asinf, a))
LOOP(map_acos, each_lane(acosf, a))
LOOP(map_atan, each_lane(atanf, a))
LOOP(map_sinh, each_lane(sinhf, a))
LOOP(map_cosh, each_lane(coshf, a))
LOOP(map_asinh, each_lane(asinhf, a))
LOOP(map_acosh, each_lane(acoshf, a))
LOOP(map_atanh, each_lane(atanhf, a))

static void (*const loops[LT_FUNCTION_COUNT])(float *, const float *, const float *, const float *,
                                              int64_t) = {
    [LT_FN_IDENTITY] = map_identity,
    [LT_FN_ADD] = map_add,
    [LT_FN_SUB] = map_sub,
    [LT_FN_MUL] = map_mul,
    [LT_FN_FLOOR_DIVIDE] = map_floor_divide,
    [LT_FN_MOD] = map_mod,
    [LT_FN_POW] = map_pow,
    [LT_FN_NEG] = map_neg,
    [LT_FN_ABS] = map_abs,
    [LT_FN_SIGN] = map_sign,
    [LT_FN_MINIMUM] = map_minimum,
    [LT_FN_MAXIMUM] = map_maximum,
    [LT_FN_FLOOR] = map_floor,
    [LT_FN_RELU] = map_relu,
    [LT_FN_EQ] = map_eq,
    [LT_FN_NE] = map_ne,
    [LT_FN_LT] = map_lt,
    [LT_FN_LE] = map_le,
    [LT_FN_GT] = map_gt,
    [LT_FN_GE] = map_ge,
    [LT_FN_AND] = map_logical_and,
    [LT_FN_OR] = map_logical_or,
    [LT_FN_NOT] = map_logical_not,
    [LT_FN_ISFINITE] = map_isfinite,
    [LT_FN_WHERE] = map_where,
    [LT_FN_CLAMP] = map_clamp,
    [LT_FN_DIV] = map_div,
    [LT_FN_EXP] = map_exp,
    [LT_FN_LOG] = map_log,
    [LT_FN_SQRT] = map_sqrt,
    [LT_FN_RSQRT] = map_rsqrt,
    [LT_FN_SIN] = map_sin,
    [LT_FN_COS] = map_cos,
    [LT_FN_TANH] = map_tanh,
    [LT_FN_ERF] = map_erf,
    [LT_FN_SIGMOID] = map_sigmoid,
    [LT_FN_GELU] = map_gelu,
    [LT_FN_GELU_TANH] = map_gelu_tanh,
    [LT_FN_SILU] = map_silu,
    [LT_FN_SOFTPLUS] = map_softplus,
    [LT_FN_TANH_BACKWARD] = map_tanh_backward,
    [LT_FN_SIGMOID_BACKWARD] = map_sigmoid_backward,
    [LT_FN_RELU_BACKWARD] = map_relu_backward,
    [LT_FN_GELU_BACKWARD] = map_gelu_backward,
    [LT_FN_GELU_TANH_BACKWARD] = map_gelu_tanh_backward,
    [LT_FN_SILU_BACKWARD] = map_silu_backward,
    [LT_FN_SOFTPLUS_BACKWARD] = map_softplus_backward,
    [LT_FN_ROUND] = map_round,
    [LT_FN_LOG1P] = map_log1p,
    [LT_FN_EXPM1] = map_expm1,
    [LT_FN_LOG2] = map_log2,
    [LT_FN_LOG10] = map_log10,
    [LT_FN_TAN] = map_tan,
    [LT_FN_ASIN] = map_asin,
    [LT_FN_ACOS] = map_acos,
    [LT_FN_ATAN] = map_atan,
    [LT_FN_ATAN2] = map_atan2,
    [LT_FN_SINH] = map_sinh,
    [LT_FN_COSH] = map_cosh,
    [LT_FN_ASINH] = map_asinh,
    [LT_FN_ACOSH] = map_acosh,
    [LT_FN_ATANH] = map_atanh,
};

static void map(lt_function function, float *y, const float *a, const float *b, const float *c,
                int64_t count) {
  int64_t rest = count % LT_LANES, whole = count - rest;
  loops[function](y, a, b, c, whole);
  if (rest == 0) return;
  float last[3][LT_LANES] = {{0}};
  for (int64_t i = 0; i < rest; i++)
    last[0][i] = a[whole + i], last[1][i] = b[whole + i], last[2][i] = c[whole + i];
  loops[function](last[0], last[0], last[1], last[2], LT_LANES);
  memcpy(y + whole, last[0], (size_t)rest * sizeof *y);
}

static void widen_float16(float *y, const uint16_t *x, int64_t count) {
  int64_t i = 0;
  for (; i + LT_LANES <= count; i += LT_LANES) vec_store(y + i, vec_load_float16(x + i));
  for (; i < count; i++) y[i] = lt_float16_to_float(x[i]);
}

LT_INLINE void transpose_four(float *y, int64_t y_stride, const float *x, int64_t x_stride) {
  quad a, b, c, d;
  memcpy(&a, x, sizeof a), memcpy(&b, x + x_stride, sizeof b);
  memcpy(&c, x + 2 * x_stride, sizeof c), memcpy(&d, x + 3 * x_stride, sizeof d);
  quad low_ab = {a[0], b[0], a[1], b[1]}, high_ab = {a[2], b[2], a[3], b[3]};
  quad low_cd = {c[0], d[0], c[1], d[1]}, high_cd = {c[2], d[2], c[3], d[3]};
  a = (quad){low_ab[0], low_ab[1], low_cd[0], low_cd[1]};
  b = (quad){low_ab[2], low_ab[3], low_cd[2], low_cd[3]};
  c = (quad){high_ab[0], high_ab[1], high_cd[0], high_cd[1]};
  d = (quad){high_ab[2], high_ab[3], high_cd[2], high_cd[3]};
  memcpy(y, &a, sizeof a), memcpy(y + y_stride, &b, sizeof b);
  memcpy(y + 2 * y_stride, &c, sizeof c), memcpy(y + 3 * y_stride, &d, sizeof d);
}

static void transpose(float *y, int64_t y_stride, const float *x, int64_t x_stride, int64_t rows,
                      int64_t columns) {
  int64_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
  for (int64_t row = 0; row < whole_rows; row += 4)
    for (int64_t column = 0; column < whole_columns; column += 4)
      transpose_four(y + row * y_stride + column, y_stride, x + column * x_stride + row, x_stride);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
      y[row * y_stride + column] = x[column * x_stride + row];
}

const lt_elementwise_kernels LT_PER_ISA(lt_elementwise_portable, lt_elementwise_avx2, lt_elementwise_avx512,
                                        lt_elementwise_neon) = {map, widen_float16, transpose};
