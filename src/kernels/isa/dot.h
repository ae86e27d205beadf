/* Dot products within each 32-bit lane: of four bytes, or of two bfloat16.

   The dedicated instructions are extensions that the file's flags don't enable, and they are written in
   assembly so that one inline kernel can be built with and without them. `native` must be a constant. */
#ifndef LT_KERNELS_ISA_DOT_H
#define LT_KERNELS_ISA_DOT_H

#include "kernels/isa/blocks.h"

#if defined(LT_COMPILE_AVX512)
#define LT_HAS_BFLOAT16_DOT 1
#else
#define LT_HAS_BFLOAT16_DOT 0
#endif

#if defined(LT_COMPILE_AVX512) || defined(LT_COMPILE_NEON)
#define LT_HAS_INT8_DOT 1
#else
#define LT_HAS_INT8_DOT 0
#endif

/* Four bytes from memory, in every lane. */
LT_INLINE uvec splat_word(const void *from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return word + (uvec){0};
}

/* sums + a . b, for pairs of bfloat16. */
LT_INLINE vec dot_bfloat16(vec sums, uvec a, uvec b) {
#if LT_HAS_BFLOAT16_DOT && !defined(LT_EMULATE_X86)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
#else
  sums = vec_fma((vec)(a & 0xffff0000U), (vec)(b & 0xffff0000U), sums);
  return vec_fma((vec)(a << 16), (vec)(b << 16), sums);
#endif
}

/* Integers. A block's sum begins with dot_start of the input's offset, takes a dot_add for each word of
   unsigned weights and of signed inputs, and is read with dot_total. */

#if defined(LT_COMPILE_AVX512) || defined(LT_COMPILE_AVX2)

typedef uint16_t shorts __attribute__((vector_size(4 * LT_LANES)));

LT_INLINE shorts multiply_pairs(uvec weights, uvec inputs) {
#if defined(LT_COMPILE_AVX512)
  return (shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs);
#else
  return (shorts)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs);
#endif
}

LT_INLINE uvec add_pairs(shorts pairs) {
#if defined(LT_EMULATE_X86) /* SIMDe 0.7's alias is misspelt */
  return (uvec)simde_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
#elif defined(LT_COMPILE_AVX512)
  return (uvec)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
#else
  return (uvec)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
#endif
}

LT_INLINE uvec dot_natively(uvec sums, uvec weights, uvec inputs) {
#if LT_HAS_INT8_DOT && defined(LT_EMULATE_X86)
  return (uvec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
#else
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
  return sums;
#endif
}

/* Without VNNI a block is summed as its two halves, in 16 bits each. They wrap around on the way. */
LT_INLINE bool dot_in_halves(bool native) {
  return !native;
}

LT_INLINE uvec dot_start(lt_format format, uvec offset) {
  return format == LT_FORMAT_INT4_AFFINE ? (uvec){0} : offset;
}

LT_INLINE uvec dot_add(lt_format format, bool native, uvec sums, uvec weights, uvec inputs) {
  (void)format;
  if (native) return dot_natively(sums, weights, inputs);
  sums = (uvec)((shorts)sums + multiply_pairs(weights, inputs));
#if !defined(LT_EMULATE_X86)
  __asm__("" : "+v"(sums)); /* or the compiler reorders the additions, and runs out of registers */
#endif
  return sums;
}

LT_INLINE ivec dot_total(bool native, uvec sums) {
  return (ivec)(native ? sums : add_pairs((shorts)sums));
}

#else

LT_INLINE bool dot_in_halves(bool native) {
  (void)native;
  return false;
}

/* sums + weights . inputs, both signed. */
LT_INLINE uvec dot_signed(bool native, uvec sums, uvec weights, uvec inputs) {
#if defined(LT_COMPILE_NEON)
  if (native) {
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(weights), "w"(inputs));
    return sums;
  }
  int8x16_t a = (int8x16_t)weights, b = (int8x16_t)inputs;
  int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  return (uvec)vpadalq_s16((int32x4_t)sums, pairs);
#else
  typedef int16_t shorts __attribute__((vector_size(4 * LT_LANES)));
  typedef uint16_t unsigned_shorts __attribute__((vector_size(4 * LT_LANES)));
  (void)native;
  shorts low = ((shorts)((unsigned_shorts)weights << 8) >> 8) * ((shorts)((unsigned_shorts)inputs << 8) >> 8);
  uvec pairs = (uvec)(low + ((shorts)weights >> 8) * ((shorts)inputs >> 8));
  return sums + (uvec)(((ivec)(pairs << 16) >> 16) + ((ivec)pairs >> 16));
#endif
}

/* Here int8 weights are made signed, which leaves no zero point to cancel. */
LT_INLINE uvec dot_start(lt_format format, uvec offset) {
  return format == LT_FORMAT_INT8 || format == LT_FORMAT_INT4_AFFINE ? (uvec){0} : offset;
}

LT_INLINE uvec dot_add(lt_format format, bool native, uvec sums, uvec weights, uvec inputs) {
  return dot_signed(native, sums, format == LT_FORMAT_INT8 ? weights ^ 0x80808080U : weights, inputs);
}

LT_INLINE ivec dot_total(bool native, uvec sums) {
  (void)native;
  return (ivec)sums;
}

#endif

#endif
