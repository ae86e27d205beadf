/* Kernels that look at a whole dense array of floats: sums, extremes and softmax. */
#ifndef LT_KERNELS_REDUCE_H
#define LT_KERNELS_REDUCE_H

#include "kernels/dispatch.h"

#include <stdint.h>

typedef struct {
  /* Short runs are summed in float32 and the runs in float64, so the error does not grow with the count. */
  double (*sum)(const float *x, int64_t count);
  /* totals[i] += x[i] */
  void (*accumulate)(double *totals, const float *x, int64_t count);
  /* The index of the first NaN, or else of the first largest sign * x[i]. `count` is from 1 to 2^31. */
  int64_t (*find_extreme)(const float *x, int64_t count, float sign);
  /* The largest that is not NaN; -inf if there is none. */
  float (*largest)(const float *x, int64_t count);
  /* y = exp((x - shift) * scale), and returns its sum. y may be x. */
  double (*exponentiate)(float *y, const float *x, int64_t count, float shift, float scale);
  /* y = (x - shift) * scale + offset. y may be x. */
  void (*rescale)(float *y, const float *x, int64_t count, float shift, float scale, float offset);
  /* The argument's gradient, from the result y and its gradient. dx may be either. */
  void (*softmax_backward)(float *dx, const float *dy, const float *y, int64_t count);
  void (*log_softmax_backward)(float *dx, const float *dy, const float *y, int64_t count);
} lt_reduce_kernels;

extern const lt_reduce_kernels lt_reduce_portable, lt_reduce_avx2, lt_reduce_avx512, lt_reduce_neon;

static inline const lt_reduce_kernels *lt_reduce_kernels_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_reduce_portable, lt_reduce_avx2, lt_reduce_avx512, lt_reduce_neon);
}

#endif
