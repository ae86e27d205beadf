/* The best k so far form a heap with the worst of them on top, so most values cost one comparison. */
#include "kernels/ranking.h"

#include <stdbool.h>

static bool is_worse(lt_ranked a, lt_ranked b) {
  return a.rank < b.rank || (a.rank == b.rank && a.index > b.index);
}

/* Puts `entry` in the hole at `place`, or below it. */
static void sink(lt_ranked *heap, int64_t size, int64_t place, lt_ranked entry) {
  for (int64_t child = 2 * place + 1; child < size; place = child, child = 2 * place + 1) {
    if (child + 1 < size && is_worse(heap[child + 1], heap[child])) child++;
    if (!is_worse(heap[child], entry)) break;
    heap[place] = heap[child];
  }
  heap[place] = entry;
}

static void make_heap(lt_ranked *heap, int64_t size) {
  for (int64_t place = size / 2 - 1; place >= 0; place--) sink(heap, size, place, heap[place]);
}

static void sort_heap(lt_ranked *heap, int64_t size) {
  while (--size > 0) {
    lt_ranked last = heap[size];
    heap[size] = heap[0];
    sink(heap, size, 0, last);
  }
}

void lt_rank_floats(lt_ranked *best, int64_t k, const float *x, int64_t count) {
  for (int64_t i = 0; i < k; i++) best[i] = (lt_ranked){lt_float_rank(x[i]), i};
  make_heap(best, k);
  float worst = x[best[0].index];
  for (int64_t i = k; i < count; i++) {
    if (x[i] <= worst || lt_float_rank(x[i]) <= best[0].rank) continue;
    sink(best, k, 0, (lt_ranked){lt_float_rank(x[i]), i});
    worst = x[best[0].index];
  }
  sort_heap(best, k);
}

void lt_rank_integers(lt_ranked *best, int64_t k, const int64_t *x, int64_t count) {
  for (int64_t i = 0; i < k; i++) best[i] = (lt_ranked){x[i], i};
  make_heap(best, k);
  for (int64_t i = k; i < count; i++)
    if (x[i] > best[0].rank) sink(best, k, 0, (lt_ranked){x[i], i});
  sort_heap(best, k);
}
