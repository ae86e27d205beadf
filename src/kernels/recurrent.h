/* One step of an LSTM's or a GRU's cell for one sequence, between the matrix products. Every state has
   `width` floats, and gates lie one after another in PyTorch's order. */
#ifndef LT_KERNELS_RECURRENT_H
#define LT_KERNELS_RECURRENT_H

#include "kernels/dispatch.h"

#include <stdint.h>

typedef struct {
  int64_t width;
  const float *from_input, *from_hidden; /* the two products, each with a row for every gate */
  const float *bias;                     /* GRU: is added to `from_hidden` */
  const float *hidden, *cell;            /* before the step; a GRU has no cell */
  float *next_hidden, *next_cell;
  /* [4, width], for the backward. LSTM: input, forget, candidate and output gates, and it may be
     `from_input`. GRU: reset, update, candidate, and the hidden product that the reset gate multiplied. */
  float *gates;
} lt_cell_step;

typedef struct {
  int64_t width;
  const float *gates, *hidden, *cell, *next_cell; /* as in the forward step */
  /* The gradients of the states after the step, and then of those before it. `d_hidden` lacks the part that
     goes through the product. */
  float *d_hidden, *d_cell;
  float *d_from_input, *d_from_hidden; /* an LSTM writes only the first, since they are equal */
} lt_cell_gradient;

typedef struct {
  void (*lstm)(const lt_cell_step *step);
  void (*gru)(const lt_cell_step *step);
  void (*lstm_backward)(const lt_cell_gradient *step);
  void (*gru_backward)(const lt_cell_gradient *step);
} lt_recurrent_kernels;

extern const lt_recurrent_kernels lt_recurrent_portable, lt_recurrent_avx2, lt_recurrent_avx512,
    lt_recurrent_neon;

static inline const lt_recurrent_kernels *lt_recurrent_kernels_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_recurrent_portable, lt_recurrent_avx2, lt_recurrent_avx512, lt_recurrent_neon);
}

#endif
