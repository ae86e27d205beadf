/* Elementary functions and activations of one vector, inline so that any kernel can end with them.
   Each has a relative error of about 1e-6 or less, and passes NaN on. */
#ifndef LT_KERNELS_ISA_FUNCTIONS_H
#define LT_KERNELS_ISA_FUNCTIONS_H

#include "kernels/activation.h"
#include "kernels/isa/vector.h"

/* Gives 0 below -87.3, where the result would be subnormal. */
LT_INLINE vec vec_exp(vec x) {
  const vec shifter = vec_splat(0x1.8p23F);
  vec bounded = vec_max(vec_splat(-87.3F), vec_min(vec_splat(88.8F), x));
  vec shifted = vec_fma(bounded, vec_splat(1.44269504F), shifter), n = shifted - shifter;
  vec r = vec_fma(n, vec_splat(2.12194440e-4F), vec_fma(n, vec_splat(-0.693359375F), bounded));
  vec p = vec_fma(vec_splat(1.0F / 720), r, vec_splat(8.3691484e-3F));
  p = vec_fma(p, r, vec_splat(4.1667916e-2F));
  p = vec_fma(p, r, vec_splat(0.16666505F));
  p = vec_fma(p, r, vec_splat(0.5F));
  p = vec_fma(p, r, vec_splat(1));
  p = vec_fma(p, r, vec_splat(1));
  /* 2^n in two factors, since n may be 128. */
  ivec whole = (ivec)shifted - (ivec)shifter, half = whole >> 1;
  vec result = p * (vec)((uvec)(half + 127) << 23) * (vec)((uvec)(whole - half + 127) << 23);
  return (vec)((ivec)result & ~(x < -87.3F));
}

/* 2^(x * factor) for exponents up to 127, in half the instructions of vec_exp. It is 0 at -127, and garbage
   below that. */
LT_INLINE vec vec_exp2_of_product(vec x, vec factor) {
  const vec shifter = vec_splat(0x1.8p23F + 127);
  vec shifted = vec_fma(x, factor, shifter), r = vec_fma(x, factor, shifter - shifted);
  vec p = vec_fma(vec_splat(1.32647272e-3F), r, vec_splat(9.67151264e-3F));
  p = vec_fma(p, r, vec_splat(5.55073374e-2F));
  p = vec_fma(p, r, vec_splat(0.240222421F));
  p = vec_fma(p, r, vec_splat(0.693146978F));
  p = vec_fma(p, r, vec_splat(1));
  return p * (vec)((uvec)shifted << 23);
}

/* With x = m * 2^e and m near 1, log(m) is 2 atanh((m - 1) / (m + 1)), whose series is short. */
LT_INLINE vec vec_log(vec x) {
  ivec subnormal = x < 0x1p-126F;
  uvec bits = (uvec)vec_select(subnormal, x * 0x1p23F, x);
  ivec exponent = (ivec)(bits - 0x3f3504f3U) >> 23;
  vec m = (vec)(bits - ((uvec)exponent << 23)), s = (m - 1.0F) / (m + 1.0F), square = s * s;
  vec series = vec_fma(vec_splat(2.0F / 9), square, vec_splat(2.0F / 7));
  series = vec_fma(series, square, vec_splat(2.0F / 5));
  series = vec_fma(series, square, vec_splat(2.0F / 3));
  vec e = __builtin_convertvector(exponent - (subnormal & 23), vec);
  vec result = vec_fma(e, vec_splat(0.693147181F), vec_fma(series * square, s, s + s));
  vec edge = vec_select(x == 0.0F, vec_splat(-INFINITY), vec_select(x < 0.0F, vec_splat(NAN), x));
  return vec_select((x > 0.0F) & (x < INFINITY), result, edge);
}

LT_INLINE ivec vec_is_nan(vec x) {
  return (ivec)vec_abs(x) > (ivec)vec_splat(INFINITY);
}

LT_INLINE vec vec_sigmoid(vec x) {
  return 1.0F / (1.0F + vec_exp(-x));
}

LT_INLINE vec vec_with_sign_of(vec magnitude, vec x) {
  return (vec)((ivec)magnitude | ((ivec)x & INT32_MIN));
}

LT_INLINE vec vec_tanh(vec x) {
  vec square = x * x;
  vec series = vec_fma(vec_splat(62.0F / 2835), square, vec_splat(-17.0F / 315));
  series = vec_fma(series, square, vec_splat(2.0F / 15));
  series = vec_fma(series, square, vec_splat(-1.0F / 3));
  vec decay = vec_exp(-2.0F * vec_abs(x));
  return vec_select(square < 0.0625F, vec_fma(series * square, x, x),
                    vec_with_sign_of((1.0F - decay) / (1.0F + decay), x));
}

/* 1 - erf(|x|), within 1.5e-7: Abramowitz and Stegun's 7.1.26. */
LT_INLINE vec vec_erf_tail(vec x) {
  vec t = 1.0F / vec_fma(vec_abs(x), vec_splat(0.3275911F), vec_splat(1));
  vec p = vec_fma(vec_splat(1.061405429F), t, vec_splat(-1.453152027F));
  p = vec_fma(p, t, vec_splat(1.421413741F));
  p = vec_fma(p, t, vec_splat(-0.284496736F));
  p = vec_fma(p, t, vec_splat(0.254829592F));
  return p * t * vec_exp(-x * x);
}

LT_INLINE vec vec_erf(vec x) {
  vec square = x * x;
  vec series = vec_fma(vec_splat(1.0F / 216), square, vec_splat(-1.0F / 42));
  series = vec_fma(series, square, vec_splat(0.1F));
  series = vec_fma(series, square, vec_splat(-1.0F / 3));
  return vec_select(square < 0.09F, 1.12837917F * vec_fma(series * square, x, x),
                    vec_with_sign_of(1.0F - vec_erf_tail(x), x));
}

/* |x|, or where vec_normal_tail reaches 0 if that is less. */
LT_INLINE vec vec_normal_distance(vec x) {
  return vec_min(vec_splat(13.41F), vec_abs(x));
}

/* The standard normal distribution's probability beyond that distance, within 3e-7: its logarithm is nearly a
   polynomial. */
LT_INLINE vec vec_normal_tail(vec distance) {
  vec p = vec_fma(vec_splat(2.59151784e-5F), distance, vec_splat(-7.05607759e-4F));
  p = vec_fma(p, distance, vec_splat(7.86961336e-3F));
  p = vec_fma(p, distance, vec_splat(-5.30842245e-2F));
  p = vec_fma(p, distance, vec_splat(-0.459013253F));
  p = vec_fma(p, distance, vec_splat(-1.15112591F));
  return 0.5F * vec_exp2_of_product(p, distance);
}

/* Its probability below x. */
LT_INLINE vec vec_normal_cdf(vec x) {
  vec tail = vec_normal_tail(vec_normal_distance(x));
  return vec_select(x < 0.0F, tail, 1.0F - tail);
}

/* x * vec_normal_cdf(x) */
LT_INLINE vec vec_gelu(vec x) {
  vec distance = vec_normal_distance(x);
  return vec_fma(-distance, vec_normal_tail(distance), vec_max(vec_splat(0), x));
}

/* The tanh form of GELU is x * sigmoid(this). */
LT_INLINE vec vec_gelu_tanh_argument(vec x) {
  return x * vec_fma(x * x, vec_splat(0.0713548163F), vec_splat(1.59576912F));
}

LT_INLINE vec vec_activate(lt_activation activation, vec x) {
  switch (activation) {
  case LT_RELU: return vec_max(vec_splat(0), x);
  case LT_GELU: return vec_gelu(x);
  case LT_GELU_TANH: return x * vec_sigmoid(vec_gelu_tanh_argument(x));
  case LT_SILU: return x * vec_sigmoid(x);
  case LT_TANH: return vec_tanh(x);
  default: return x;
  }
}

#endif
