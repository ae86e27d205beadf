/* The exponential of a softmax, which costs as much as the products when heads are narrow. */
#ifndef LT_KERNELS_ISA_SOFTMAX_H
#define LT_KERNELS_ISA_SOFTMAX_H

#include "kernels/isa/vector.h"

#include <float.h>

/* Where a running maximum starts. Unlike -infinity, it can be subtracted from a masked score. */
#define LT_LOWEST_SCORE (-FLT_MAX)

/* exp(score - largest), in half the instructions of vec_exp. Passes NaN on. Gives 0 below 1e-30, so that
   products with it are not subnormal, which is slow. */
LT_INLINE vec vec_softmax_weight(vec score, vec largest) {
  const vec shifter = vec_splat(0x1.8p23F + 127), log2_e = vec_splat(1.44269504F);
  vec x = score - largest;
  vec shifted = vec_fma(x, log2_e, shifter);
  vec r = vec_fma(x, log2_e, shifter - shifted);
  vec p = vec_fma(vec_splat(1.32647272e-3F), r, vec_splat(9.67151264e-3F));
  p = vec_fma(p, r, vec_splat(5.55073374e-2F));
  p = vec_fma(p, r, vec_splat(0.240222421F));
  p = vec_fma(p, r, vec_splat(0.693146978F));
  p = vec_fma(p, r, vec_splat(1));
  return (vec)((ivec)(p * (vec)((uvec)shifted << 23)) & ~(x < -69.0F));
}

#endif
