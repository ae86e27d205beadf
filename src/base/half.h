/* The two 16-bit floats, one value at a time. Narrowing rounds to the nearest, ties to even. */
#ifndef LT_BASE_HALF_H
#define LT_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t lt_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float lt_bits_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float lt_bfloat16_to_float(uint16_t half) {
  return lt_bits_float((uint32_t)half << 16);
}

static inline uint16_t lt_float_to_bfloat16(float value) {
  uint32_t bits = lt_float_bits(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float lt_float16_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
  if (magnitude >= 0x7c00) return lt_bits_float(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x400) return lt_bits_float(sign | ((magnitude << 13) + (112 << 23)));
  return lt_bits_float(sign | lt_float_bits((float)magnitude * 0x1p-24F));
}

static inline uint16_t lt_float_to_float16(float value) {
  uint32_t sign = lt_float_bits(value) >> 16 & 0x8000, magnitude = lt_float_bits(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
  if (magnitude >= 0x477ff000) return (uint16_t)(sign | 0x7c00);
  /* Below 2^-14 the result is subnormal: adding 0.5 leaves it, rounded, in the low bits. */
  if (magnitude < 0x38800000)
    return (uint16_t)(sign | (lt_float_bits(lt_bits_float(magnitude) + 0.5F) & 0x7ff));
  return (uint16_t)(sign | (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

#endif
