/* One vector of floats for the instruction set being compiled. The compiler's vector extension gives the
   operators (+ - * /, comparisons, bit operations, v[i]); this header adds what it lacks. */
#ifndef LT_KERNELS_ISA_VECTOR_H
#define LT_KERNELS_ISA_VECTOR_H

#include "base/half.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(LT_EMULATE_X86) /* the kernel tests, on a processor that lacks the instructions */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#elif defined(LT_COMPILE_AVX512) || defined(LT_COMPILE_AVX2)
#include <immintrin.h>
#elif defined(LT_COMPILE_NEON)
#include <arm_neon.h>
#endif

/* LT_PER_ISA picks, from four names spelt out, the one that this compilation defines. */
#if defined(LT_COMPILE_AVX512)
#define LT_LANES 16
#define LT_REGISTERS 32
#define LT_PER_ISA(portable, avx2, avx512, neon) avx512
#elif defined(LT_COMPILE_AVX2)
#define LT_LANES 8
#define LT_REGISTERS 16
#define LT_PER_ISA(portable, avx2, avx512, neon) avx2
#elif defined(LT_COMPILE_NEON)
#define LT_LANES 4
#define LT_REGISTERS 32
#define LT_PER_ISA(portable, avx2, avx512, neon) neon
#else
#define LT_LANES 4
#define LT_REGISTERS 16
#define LT_PER_ISA(portable, avx2, avx512, neon) portable
#endif

/* LT_UNROLLED is for loops with a constant count, so that the arrays that they index live in registers.
   Emulated or sanitized kernels would take minutes to compile that way. */
#if defined(LT_EMULATE_X86) || defined(__SANITIZE_ADDRESS__)
#define LT_INLINE static inline
#define LT_UNROLLED
#else
#define LT_INLINE static inline __attribute__((always_inline))
#define LT_UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(4 * LT_LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LT_LANES))); /* also a comparison's result: -1 or 0 */
typedef uint32_t uvec __attribute__((vector_size(4 * LT_LANES)));

LT_INLINE vec vec_splat(float value) {
  return value - (vec){0};
}

LT_INLINE vec vec_load(const float *from) {
  vec v;
  memcpy(&v, from, sizeof v);
  return v;
}

LT_INLINE void vec_store(float *to, vec v) {
  memcpy(to, &v, sizeof v);
}

/* The first min(count, LT_LANES) floats, then `rest`. Touches no memory past them. */
LT_INLINE vec vec_load_first(const float *from, int64_t count, float rest) {
  if (count >= LT_LANES) return vec_load(from);
  vec v = vec_splat(rest);
  for (int64_t i = 0; i < count; i++) v[i] = from[i];
  return v;
}

LT_INLINE void vec_store_first(float *to, vec v, int64_t count) {
  if (count >= LT_LANES)
    vec_store(to, v);
  else
    for (int64_t i = 0; i < count; i++) to[i] = v[i];
}

/* 0, 1, 2, ... */
LT_INLINE ivec vec_lanes(void) {
  static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  ivec v;
  memcpy(&v, numbers, sizeof v);
  return v;
}

LT_INLINE vec vec_select(ivec mask, vec yes, vec no) {
  return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* a * b + c */
LT_INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(LT_COMPILE_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(LT_COMPILE_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(LT_COMPILE_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

/* a > b ? a : b, so b where either is NaN. */
LT_INLINE vec vec_max(vec a, vec b) {
#if defined(LT_COMPILE_AVX512)
  return _mm512_max_ps(a, b);
#elif defined(LT_COMPILE_AVX2)
  return _mm256_max_ps(a, b);
#else
  return vec_select(a > b, a, b);
#endif
}

/* a < b ? a : b, so b where either is NaN. */
LT_INLINE vec vec_min(vec a, vec b) {
#if defined(LT_COMPILE_AVX512)
  return _mm512_min_ps(a, b);
#elif defined(LT_COMPILE_AVX2)
  return _mm256_min_ps(a, b);
#else
  return vec_select(a < b, a, b);
#endif
}

LT_INLINE vec vec_abs(vec v) {
  return (vec)((ivec)v & INT32_MAX);
}

LT_INLINE vec vec_sqrt(vec v) {
#if defined(LT_COMPILE_AVX512)
  return _mm512_sqrt_ps(v);
#elif defined(LT_COMPILE_AVX2)
  return _mm256_sqrt_ps(v);
#elif defined(LT_COMPILE_NEON)
  return vsqrtq_f32(v);
#else
  return (vec){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
#endif
}

typedef float quad __attribute__((vector_size(16)));

LT_INLINE float vec_sum(vec v) {
  quad parts[LT_LANES / 4];
  memcpy(parts, &v, sizeof v);
  for (int i = 1; i < LT_LANES / 4; i++) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

LT_INLINE float vec_largest(vec v) {
  float largest = v[0];
  for (int i = 1; i < LT_LANES; i++) largest = v[i] > largest ? v[i] : largest;
  return largest;
}

LT_INLINE vec vec_load_bfloat16(const uint16_t *from) {
#if defined(LT_COMPILE_AVX512) && !defined(LT_EMULATE_X86)
  return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)) << 16);
#elif defined(LT_COMPILE_AVX2)
  return (vec)((uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)) << 16);
#else
  uint16_t __attribute__((vector_size(2 * LT_LANES))) halves;
  memcpy(&halves, from, sizeof halves);
  return (vec)(__builtin_convertvector(halves, uvec) << 16);
#endif
}

LT_INLINE vec vec_load_float16(const uint16_t *from) {
#if defined(LT_COMPILE_AVX512) && !defined(LT_EMULATE_X86)
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif defined(LT_COMPILE_AVX2) && !defined(LT_EMULATE_X86)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#elif defined(LT_COMPILE_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
  vec v = {0};
  for (int i = 0; i < LT_LANES; i++) v[i] = lt_float16_to_float(from[i]);
  return v;
#endif
}

#endif
