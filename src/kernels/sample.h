/* Choosing the next token. */
#ifndef LT_KERNELS_SAMPLE_H
#define LT_KERNELS_SAMPLE_H

#include "base/cpu.h"

#include <stddef.h>
#include <stdint.h>

/* transformers' filters, applied in this order. */
typedef struct {
  float temperature; /* 0 takes the first largest logit */
  float top_k;       /* 0 for none; logits equal to the last one kept are kept too */
  float top_p;       /* 1 for none */
  float min_p;       /* 0 for none */
} lt_sampling;

size_t lt_sample_scratch_bytes(int64_t count);

/* The token at which the cumulative probability, in order of id, passes `unit`, which is in [0, 1). Gives -1
   if a logit is NaN or the largest is infinite. `count` is from 1 to 2^31, and `scratch` is aligned to 8. */
int64_t lt_sample(lt_isa isa, const float *logits, int64_t count, lt_sampling settings, float unit,
                  void *scratch);

#endif
