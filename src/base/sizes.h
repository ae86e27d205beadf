/* Arithmetic on counts. */
#ifndef LT_BASE_SIZES_H
#define LT_BASE_SIZES_H

#include <stdint.h>

#define LT_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t lt_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t lt_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t lt_divide_up(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

static inline int64_t lt_round_up(int64_t count, int64_t step) {
  return lt_divide_up(count, step) * step;
}

#endif
