/* limits THREADS: prints this machine's float32 FLOP/s and the bytes it reads from memory in a second, as
 * JSON. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 14 };
#endif
enum { MAX_THREADS = 256, TRIES = 12, STEPS = 1 << 22, STREAMS = 4, HUGE_PAGE = 1 << 21, BYTES = 1 << 30 };

typedef float vec __attribute__((vector_size(4 * LANES)));

typedef struct {
  pthread_t thread;
  const vec *data;
  size_t count;
  volatile float result;
} worker;

static void *multiply(void *argument) {
  worker *self = argument;
  vec sums[CHAINS], factor = self->data[0] + 0.5F, term = self->data[1] + 1;
  for (int i = 0; i < CHAINS; i++) sums[i] = term * (float)i;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + term;
  }
#pragma GCC unroll 24
  for (int i = 0; i < CHAINS; i++) self->result += sums[i][0];
  return NULL;
}

/* One core reads several streams faster than it reads one. */
static void *stream(void *argument) {
  worker *self = argument;
  vec sums[STREAMS] = {0};
  size_t length = self->count / STREAMS;
  for (size_t at = 0; at < length; at++) {
#pragma GCC unroll 4
    for (size_t i = 0; i < STREAMS; i++) sums[i] += self->data[i * length + at];
  }
#pragma GCC unroll 4
  for (int i = 0; i < STREAMS; i++) self->result += sums[i][0];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double best_seconds(void *(*body)(void *), worker *workers, long threads) {
  double best = 1e9;
  for (int try = 0; try < TRIES; try++) {
    double start = now();
    for (long i = 0; i < threads; i++)
      if (pthread_create(&workers[i].thread, NULL, body, &workers[i]) != 0) abort();
    for (long i = 0; i < threads; i++) pthread_join(workers[i].thread, NULL);
    double seconds = now() - start;
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int count, char **arguments) {
  long threads = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
  if (threads < 1 || threads > MAX_THREADS) return EXIT_FAILURE;
  vec *data = aligned_alloc(HUGE_PAGE, BYTES);
  if (!data) return EXIT_FAILURE;
  madvise(data, BYTES, MADV_HUGEPAGE);
  memset(data, 0x20, BYTES);
  worker workers[MAX_THREADS];
  size_t share = BYTES / sizeof(vec) / (size_t)threads;
  for (long i = 0; i < threads; i++) workers[i] = (worker){.data = data + i * share, .count = share};
  double flops = 2.0 * LANES * CHAINS * STEPS * (double)threads / best_seconds(multiply, workers, threads);
  printf("{\"flops\": %.0f, \"bytes\": %.0f}\n", flops, BYTES / best_seconds(stream, workers, threads));
  free(data);
  return EXIT_SUCCESS;
}
