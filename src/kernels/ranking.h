/* The best few of many values, without sorting the rest. */
#ifndef LT_KERNELS_RANKING_H
#define LT_KERNELS_RANKING_H

#include "base/half.h"

#include <stdint.h>

/* An integer that orders floats as they compare, with NaN above all. */
static inline int32_t lt_float_rank(float value) {
  if (value != value) return INT32_MAX;
  int32_t magnitude = (int32_t)(lt_float_bits(value) & INT32_MAX);
  return value < 0 ? -magnitude : magnitude;
}

typedef struct {
  int64_t rank, index;
} lt_ranked;

/* Each leaves the k largest of x[count] in best[k], largest first, ties to the lowest index. 1 <= k <= count.
 */
void lt_rank_floats(lt_ranked *best, int64_t k, const float *x, int64_t count);
void lt_rank_integers(lt_ranked *best, int64_t k, const int64_t *x, int64_t count);

#endif
