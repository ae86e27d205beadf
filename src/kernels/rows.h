/* The transformer's kernels that work on one dense row at a time. */
#ifndef LT_KERNELS_ROWS_H
#define LT_KERNELS_ROWS_H

#include "kernels/dispatch.h"

#include <stdint.h>

/* y = (x - mean) / sqrt(mean((x - mean)^2) + epsilon) * gain + bias. RMS norm takes the mean to be 0. */
typedef struct {
  int64_t width;
  const float *gain, *bias; /* optional */
  float epsilon;
  bool centred;
} lt_norm;

/* Turns `pairs` pairs of a row by their angles. A pair is (i, i + pairs), or (2i, 2i + 1) if interleaved. */
typedef struct {
  int64_t width, pairs;
  const float *cos, *sin; /* [pairs] */
  bool interleaved, inverse;
} lt_rotation;

/* softmax(x) = exp(x - largest) / total. An empty row has a total of 0. */
typedef struct {
  float largest, total;
} lt_softmax;

/* One AdamW step's constants, which PyTorch too computes in double precision and then rounds. */
typedef struct {
  float grad_scale;
  float decay;                      /* 1 - rate * weight_decay */
  float mean_weight;                /* 1 - beta1 */
  float beta2, square_weight;       /* and 1 - beta2 */
  float step_size, root_correction; /* rate / (1 - beta1^step), and sqrt(1 - beta2^step) */
  float epsilon;
} lt_adamw;

typedef struct {
  float *parameter, *mean, *square;
} lt_adamw_state;

/* A result may take the place of any argument of its size. */
typedef struct {
  void (*norm)(const lt_norm *norm, float *y, const float *x);
  /* Also adds the row's share to the gradients of the gain and the bias, sums[2, width], unless that is NULL.
   */
  void (*norm_backward)(const lt_norm *norm, float *grad_x, float *sums, const float *grad_y, const float *x);
  void (*rotate)(const lt_rotation *rotation, float *y, const float *x);
  lt_softmax (*summarize_softmax)(const float *x, int64_t count);
  /* y = exp(x - largest) * factor */
  void (*scaled_softmax)(float *y, const float *x, int64_t count, float largest, float factor);
  void (*adamw)(const lt_adamw *step, lt_adamw_state after, lt_adamw_state before, const float *grad,
                int64_t count);
  double (*sum_of_squares)(const float *x, int64_t count);
} lt_row_kernels;

extern const lt_row_kernels lt_rows_portable, lt_rows_avx2, lt_rows_avx512, lt_rows_neon;

static inline const lt_row_kernels *lt_rows_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_rows_portable, lt_rows_avx2, lt_rows_avx512, lt_rows_neon);
}

#endif
