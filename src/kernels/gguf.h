/* The quantized types of GGUF files. A row is a list of blocks of 32 or 256 values, and each 32 of them are
   small integers under a scale and perhaps a minimum. Any bytes are a valid block, at any address. */
#ifndef LT_KERNELS_GGUF_H
#define LT_KERNELS_GGUF_H

#include "kernels/weights.h"

/* 32 values: scales[i / 16] * levels[i] + minimum. */
typedef struct {
  int8_t levels[LT_BLOCK_COLUMNS];
  float scales[2], minimum;
} lt_gguf_group;

typedef struct {
  const char *name;
  int id; /* in the file */
  int block_values, block_bytes;
  int bits;    /* of a level */
  bool affine; /* its levels are 0 to 15 under one scale, which int4_affine holds */
  void (*decode)(const uint8_t *block, int64_t group, lt_gguf_group *to);
} lt_gguf_type;

enum { LT_GGUF_TYPE_COUNT = 10 };
extern const lt_gguf_type lt_gguf_types[LT_GGUF_TYPE_COUNT];

/* NULL if there is none. */
const lt_gguf_type *lt_gguf_type_of(int64_t id);

#endif
