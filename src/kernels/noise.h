/* Random floats for part of one row: element i takes lt_random_bits(key, first + i). */
#ifndef LT_KERNELS_NOISE_H
#define LT_KERNELS_NOISE_H

#include "kernels/dispatch.h"

#include <stdint.h>

typedef struct {
  /* In [0, 1). */
  void (*uniform)(float *y, uint64_t key, uint32_t first, int64_t count);
  /* Mean 0 and deviation 1. */
  void (*normal)(float *y, uint64_t key, uint32_t first, int64_t count);
  /* y = x / (1 - rate) where the uniform value is at least `rate`, and 0 elsewhere. y may be x. */
  void (*dropout)(float *y, const float *x, float rate, uint64_t key, uint32_t first, int64_t count);
} lt_noise_kernels;

extern const lt_noise_kernels lt_noise_portable, lt_noise_avx2, lt_noise_avx512, lt_noise_neon;

static inline const lt_noise_kernels *lt_noise_kernels_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_noise_portable, lt_noise_avx2, lt_noise_avx512, lt_noise_neon);
}

#endif
