/* Counter-based random numbers: a value is a hash of a key and of where it falls, so no order of work
   can change it. */
#ifndef LT_BASE_RANDOM_H
#define LT_BASE_RANDOM_H

#include <stdint.h>

/* Folds one more number (a draw, a coordinate) into a key, with SplitMix64's finalizer. */
static inline uint64_t lt_random_fold(uint64_t key, uint64_t number) {
  uint64_t bits = key * 0xd1342543de82ef95U + (number + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

/* 32 random bits for one column of the row whose key is given. Only 32-bit steps, so that vector code can
   give the same bits. */
static inline uint32_t lt_random_bits(uint64_t row_key, uint32_t column) {
  uint32_t bits = column * 0x9e3779b9U + (uint32_t)row_key;
  bits = (bits ^ (bits >> 16)) * 0x21f0aaadU;
  bits ^= (uint32_t)(row_key >> 32);
  bits = (bits ^ (bits >> 15)) * 0x735a2d97U;
  return bits ^ (bits >> 15);
}

/* In [0, 1). */
static inline float lt_random_unit(uint32_t bits) {
  return (float)(bits >> 8) * 0x1p-24F;
}

#endif
