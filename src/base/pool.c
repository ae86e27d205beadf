#include "base/pool.h"

#include "base/cpu.h"

/* Long enough to span the Lua between two tokens. */
#define SPIN_SECONDS 3e-4

typedef struct {
  lt_pool *pool;
  int number;
  pthread_t thread;
} worker;

struct lt_pool {
  _Alignas(LT_ALIGNMENT) atomic_uint generation; /* changes with each batch */
  lt_batch *_Atomic batch;
  atomic_bool closing;
  _Alignas(LT_ALIGNMENT) atomic_int joined; /* workers that may be looking at `batch` */
  _Alignas(LT_ALIGNMENT) atomic_bool taken; /* its holder alone may post batches, and start or stop workers */
  atomic_int sleepers, threads;
  int started;
  int64_t process;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  worker workers[LT_MAX_THREADS];
};

/* One turn of a spin loop. The occasional yield keeps an overcommitted machine moving. */
static void relax(unsigned turn) {
  if (turn % 64 == 63) lt_os_yield();
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static bool out_of_time(const lt_batch *batch) {
  return *batch->stop || lt_clock() >= batch->deadline;
}

static void run_tiles(lt_batch *batch, int thread) {
  do {
    int64_t tile = atomic_fetch_add(&batch->next, 1);
    if (tile >= batch->count) return;
    batch->run(batch->context, tile, thread);
    if (tile + 1 == batch->count) return;
  } while (!out_of_time(batch));
}

static unsigned await_generation(lt_pool *pool, unsigned seen) {
  double give_up = lt_clock() + SPIN_SECONDS;
  for (unsigned turn = 0; pool->generation == seen && (turn % 64 || lt_clock() < give_up); turn++)
    relax(turn);
  if (pool->generation == seen) {
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (pool->generation == seen) pthread_cond_wait(&pool->wake, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
  }
  return pool->generation;
}

static void announce(lt_pool *pool) {
  pool->generation++;
  if (pool->sleepers == 0) return;
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
  const worker *self = argument;
  lt_pool *pool = self->pool;
  for (unsigned seen = pool->generation; !pool->closing; seen = await_generation(pool, seen)) {
    pool->joined++;
    lt_batch *batch = pool->batch;
    if (batch && self->number < batch->threads && !out_of_time(batch)) run_tiles(batch, self->number);
    pool->joined--;
  }
  return NULL;
}

void lt_pool_adopt(lt_pool *pool) {
  int64_t process = lt_os_process();
  if (pool->process == process) return;
  pool->process = process;
  pool->batch = NULL;
  pool->joined = pool->sleepers = pool->started = 0;
  pool->taken = false;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
}

/* A thread that cannot be started only costs speed. */
static void start_workers(lt_pool *pool) {
  while (pool->started < pool->threads - 1) {
    worker *next = &pool->workers[pool->started];
    *next = (worker){.pool = pool, .number = pool->started + 1};
    if (!lt_thread_start(&next->thread, work, next)) return;
    pool->started++;
  }
}

lt_pool *lt_pool_new(lt_heap *heap, int threads, lt_error *error) {
  lt_pool *pool = lt_allocate_zeroed(heap, 1, sizeof *pool, error);
  if (pool) lt_pool_resize(pool, threads);
  return pool;
}

void lt_pool_resize(lt_pool *pool, int threads) {
  lt_pool_adopt(pool);
  while (atomic_exchange(&pool->taken, true)) lt_os_yield();
  pool->closing = true;
  announce(pool);
  while (pool->started > 0) pthread_join(pool->workers[--pool->started].thread, NULL);
  pool->closing = false;
  pool->threads = threads < LT_MAX_THREADS ? threads : LT_MAX_THREADS;
  pool->taken = false;
}

void lt_pool_free(lt_pool *pool) {
  if (!pool) return;
  lt_pool_resize(pool, 1);
  pthread_mutex_destroy(&pool->lock);
  pthread_cond_destroy(&pool->wake);
  lt_free(pool);
}

int lt_pool_threads(const lt_pool *pool) {
  return pool->threads;
}

void lt_pool_run(lt_pool *pool, lt_batch *batch) {
  if (batch->count - batch->next < 2 || pool->threads < 2 || atomic_exchange(&pool->taken, true)) {
    run_tiles(batch, 0);
    return;
  }
  start_workers(pool);
  pool->batch = batch;
  announce(pool);
  run_tiles(batch, 0);
  /* Only workers that have joined are waited for, so one that is slow to wake costs nothing. */
  pool->batch = NULL;
  for (unsigned turn = 0; pool->joined > 0; turn++) relax(turn);
  pool->taken = false;
}
