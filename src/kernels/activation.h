/* The activations that a kernel can apply as it writes its result. */
#ifndef LT_KERNELS_ACTIVATION_H
#define LT_KERNELS_ACTIVATION_H

typedef enum {
  LT_IDENTITY,
  LT_RELU,
  LT_GELU,
  LT_GELU_TANH,
  LT_SILU,
  LT_TANH,
  LT_ACTIVATION_COUNT
} lt_activation;

#endif
