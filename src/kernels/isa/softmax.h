/* The exponential of a softmax, which costs as much as the products when heads are narrow. */
#ifndef LT_KERNELS_ISA_SOFTMAX_H
#define LT_KERNELS_ISA_SOFTMAX_H

#include "kernels/isa/functions.h"

#include <float.h>

/* Where a running maximum starts. Unlike -infinity, it can be subtracted from a masked score. */
#define LT_LOWEST_SCORE (-FLT_MAX)

/* exp(score - largest). Passes NaN on. Gives 0 below 1e-30, so that products with it are not subnormal, which
   is slow. */
LT_INLINE vec vec_softmax_weight(vec score, vec largest) {
  vec x = score - largest;
  return (vec)((ivec)vec_exp2_of_product(x, vec_splat(1.44269504F)) & ~(x < -69.0F));
}

#endif
