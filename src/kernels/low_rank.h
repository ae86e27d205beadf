/* LoRA's two thin products, for one row at a time, so that each row of a batch can have its own adapter. */
#ifndef LT_KERNELS_LOW_RANK_H
#define LT_KERNELS_LOW_RANK_H

#include "kernels/dispatch.h"

#include <stdint.h>

typedef enum { LT_FACTOR_FLOAT32, LT_FACTOR_FLOAT16, LT_FACTOR_BFLOAT16 } lt_factor_type;

/* A dense matrix [rank, width]. */
typedef struct {
  const void *data;
  lt_factor_type type;
  int64_t rank, width;
} lt_factor;

typedef struct {
  /* hidden[rank] = a x * scale */
  void (*down)(float *hidden, const lt_factor *a, const float *x, float scale);
  /* y[width] += hidden b */
  void (*up)(float *y, const lt_factor *b, const float *hidden);
} lt_low_rank_kernels;

extern const lt_low_rank_kernels lt_low_rank_portable, lt_low_rank_avx2, lt_low_rank_avx512, lt_low_rank_neon;

static inline const lt_low_rank_kernels *lt_low_rank_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_low_rank_portable, lt_low_rank_avx2, lt_low_rank_avx512, lt_low_rank_neon);
}

#endif
