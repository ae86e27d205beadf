/* A token's weight is its probability over the likeliest token's. Each filter keeps the tokens above some
   logit, which a selection finds without sorting. */
#include "kernels/sample.h"

#include "kernels/ranking.h"
#include "kernels/reduce.h"

#include <float.h>
#include <math.h>

typedef struct {
  const float *logits;
  float *weights;
  int32_t *ids; /* of the tokens still kept, rising */
  int64_t count;
} candidates;

size_t lt_sample_scratch_bytes(int64_t count) {
  return (size_t)count * (sizeof(lt_ranked) + sizeof(float) + sizeof(int32_t));
}

/* Zeroes the weights of all but the k largest logits, and returns the sum of the rest. */
static double keep_top_k(const candidates *all, int64_t k, lt_ranked *best) {
  lt_rank_floats(best, k, all->logits, all->count);
  float lowest = all->logits[best[k - 1].index];
  double total = 0;
  for (int64_t id = 0; id < all->count; id++) {
    if (all->logits[id] < lowest)
      all->weights[id] = 0;
    else
      total += all->weights[id];
  }
  return total;
}

static void list_from_weight(candidates *kept, float lightest) {
  int64_t count = 0;
  for (int64_t id = 0; id < kept->count; id++) {
    kept->ids[count] = (int32_t)id;
    count += kept->weights[id] >= lightest;
  }
  kept->count = count;
}

/* Unique to a token. Of equal logits the highest id comes first, as after transformers' ascending sort. */
static uint64_t priority(const candidates *kept, int32_t id) {
  return (uint64_t)((uint32_t)lt_float_rank(kept->logits[id]) ^ 0x80000000U) << 32 | (uint32_t)id;
}

/* The priority of the token with which the weight, summed from the top, reaches `mass`; the lowest if it
   never does. Each round settles one byte of it, and drops the tokens that differ there. */
static uint64_t find_nucleus_edge(const candidates *kept, double mass, int32_t *open) {
  int64_t count = kept->count;
  memcpy(open, kept->ids, (size_t)count * sizeof *open);
  for (int shift = 56; count > 1; shift -= 8) {
    double bins[256] = {0};
    int byte = 255, lowest = 255;
    for (int64_t i = 0; i < count; i++) {
      int bin = (int)(priority(kept, open[i]) >> shift & 255);
      bins[bin] += kept->weights[open[i]];
      lowest = bin < lowest ? bin : lowest;
    }
    while (byte > lowest && (bins[byte] == 0 || bins[byte] < mass)) mass -= bins[byte--];
    int64_t left = 0;
    for (int64_t i = 0; i < count; i++)
      if ((int)(priority(kept, open[i]) >> shift & 255) == byte) open[left++] = open[i];
    count = left;
  }
  return priority(kept, open[0]);
}

static void keep_nucleus(candidates *kept, double mass, int32_t *scratch) {
  uint64_t edge = find_nucleus_edge(kept, mass, scratch);
  int64_t count = 0;
  for (int64_t i = 0; i < kept->count; i++)
    if (priority(kept, kept->ids[i]) >= edge) kept->ids[count++] = kept->ids[i];
  kept->count = count;
}

static int64_t draw(const candidates *kept, float unit) {
  double total = 0, passed = 0;
  for (int64_t i = 0; i < kept->count; i++) total += kept->weights[kept->ids[i]];
  int64_t i = 0;
  for (; i < kept->count - 1; i++) {
    passed += kept->weights[kept->ids[i]];
    if (passed > unit * total) break;
  }
  return kept->ids[i];
}

int64_t lt_sample(lt_isa isa, const float *logits, int64_t count, lt_sampling settings, float unit,
                  void *scratch) {
  const lt_reduce_kernels *kernels = lt_reduce_kernels_for(isa);
  int64_t likeliest = kernels->find_extreme(logits, count, 1);
  if (!isfinite(logits[likeliest])) return -1;
  if (settings.temperature < FLT_MIN) return likeliest;

  float *weights = (float *)((lt_ranked *)scratch + count);
  candidates kept = {logits, weights, (int32_t *)(weights + count), count};
  double total = kernels->exponentiate(weights, logits, count, logits[likeliest], 1 / settings.temperature);
  if (settings.top_k >= 1 && settings.top_k < (double)count)
    total = keep_top_k(&kept, (int64_t)settings.top_k, scratch);
  /* Tokens under this weight together have less than the share that top-p removes, so none is in the nucleus.
   */
  float negligible = (float)(0.99 * (1 - settings.top_p) * total / (double)count);
  list_from_weight(&kept, fmaxf(fmaxf(negligible, settings.min_p), FLT_MIN));
  if (kept.count == 0) return likeliest;
  if (settings.top_p < 1) keep_nucleus(&kept, settings.top_p * total, scratch);
  return draw(&kept, unit);
}
