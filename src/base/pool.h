/* The thread pool. Threads start at the first batch that can use them; they spin briefly, then sleep. */
#ifndef LT_BASE_POOL_H
#define LT_BASE_POOL_H

#include "base/heap.h"
#include "os/os.h"

#include <stdbool.h>

enum { LT_MAX_THREADS = 256 };

typedef struct lt_pool lt_pool;

/* Tiles `next` to `count - 1`, to be run in any order. */
typedef struct {
  void (*run)(void *context, int64_t tile, int thread);
  void *context;
  int64_t count;
  int threads;             /* `thread` stays below this */
  double deadline;         /* on lt_clock */
  const atomic_bool *stop; /* acts like the deadline */
  _Alignas(LT_ALIGNMENT) atomic_int_fast64_t next;
} lt_batch;

/* `threads` counts the caller's own. */
lt_pool *lt_pool_new(lt_heap *heap, int threads, lt_error *error);
void lt_pool_free(lt_pool *pool);

int lt_pool_threads(const lt_pool *pool);
void lt_pool_resize(lt_pool *pool, int threads);

/* Call it before running batches of several tiles: a pool that came through fork has lost its threads, and
 * starts afresh. */
void lt_pool_adopt(lt_pool *pool);

/* Runs at least one tile, and then more until none is left or the deadline has passed. On return all tiles
   below `next` are done. The caller is thread 0, and works alone if another caller has the pool. */
void lt_pool_run(lt_pool *pool, lt_batch *batch);

#endif
