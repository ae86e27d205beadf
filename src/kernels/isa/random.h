/* base/random.h, a vector at a time. */
#ifndef LT_KERNELS_ISA_RANDOM_H
#define LT_KERNELS_ISA_RANDOM_H

#include "kernels/isa/vector.h"

/* lt_random_unit(lt_random_bits(key, column)) in each lane, given the two halves of the key. */
LT_INLINE vec vec_random_unit(uvec key_low, uvec key_high, uvec column) {
  uvec bits = column * 0x9e3779b9U + key_low;
  bits = (bits ^ (bits >> 16)) * 0x21f0aaadU;
  bits ^= key_high;
  bits = (bits ^ (bits >> 15)) * 0x735a2d97U;
  return __builtin_convertvector((ivec)((bits ^ (bits >> 15)) >> 8), vec) * 0x1p-24F;
}

#endif
