#include "kernels/noise.h"

#include "base/sizes.h"
#include "kernels/isa/functions.h"
#include "kernels/isa/random.h"

/* lt_random_unit(lt_random_bits(key, column)) for LT_LANES columns from `first` on. */
LT_INLINE vec random_units(uint64_t key, uint32_t first) {
  const uvec zero = {0};
  return vec_random_unit(zero + (uint32_t)key, zero + (uint32_t)(key >> 32), (uvec)vec_lanes() + first);
}

/* Without fused steps, so that they add no difference between instruction sets. */
LT_INLINE vec polynomial(const float *coefficients, size_t count, vec x) {
  vec result = vec_splat(coefficients[0]);
  for (size_t i = 1; i < count; i++) result = result * x + coefficients[i];
  return result;
}

/* For x in (-1, 1), by the polynomials of Giles's "Approximating the erfinv function". */
LT_INLINE vec inverse_erf(vec x) {
  static const float centre[] = {2.81022636e-08F,  3.43273939e-07F, -3.5233877e-06F,
                                 -4.39150654e-06F, 0.00021858087F,  -0.00125372503F,
                                 -0.00417768164F,  0.246640727F,    1.50140941F};
  static const float tail[] = {-0.000200214257F, 0.000100950558F, 0.00134934322F,
                               -0.00367342844F,  0.00573950773F,  -0.0076224613F,
                               0.00943887047F,   1.00167406F,     2.83297682F};
  vec w = -vec_log((1.0F - x) * (1.0F + x));
  return x * vec_select(w < 5.0F, polynomial(centre, LT_COUNT_OF(centre), w - 2.5F),
                        polynomial(tail, LT_COUNT_OF(tail), vec_sqrt(w) - 3.0F));
}

static void uniform(float *y, uint64_t key, uint32_t first, int64_t count) {
  for (int64_t i = 0; i < count; i += LT_LANES)
    vec_store_first(y + i, random_units(key, first + (uint32_t)i), count - i);
}

/* The inverse of the distribution function, at the middle of each uniform value's step. */
static void normal(float *y, uint64_t key, uint32_t first, int64_t count) {
  for (int64_t i = 0; i < count; i += LT_LANES) {
    vec centred = (2.0F * random_units(key, first + (uint32_t)i) - 1.0F) + 0x1p-24F;
    vec_store_first(y + i, 1.41421356F * inverse_erf(centred), count - i);
  }
}

static void dropout(float *y, const float *x, float rate, uint64_t key, uint32_t first, int64_t count) {
  float scale = rate < 1 ? 1 / (1 - rate) : 0;
  for (int64_t i = 0; i < count; i += LT_LANES) {
    ivec kept = random_units(key, first + (uint32_t)i) >= rate;
    vec_store_first(y + i, (vec)(kept & (ivec)(scale * vec_load_first(x + i, count - i, 0))), count - i);
  }
}

const lt_noise_kernels LT_PER_ISA(lt_noise_portable, lt_noise_avx2, lt_noise_avx512,
                                  lt_noise_neon) = {uniform, normal, dropout};
