/* The kernels of a linear layer: sums = x W^T for one tile, and then what follows the sums.

   Every sum adds its terms in the order of the columns, so a row's result is the same in any tile and
   beside any number of other rows. */
#ifndef LT_KERNELS_LINEAR_H
#define LT_KERNELS_LINEAR_H

#include "kernels/activation.h"
#include "kernels/weights.h"

enum {
  LT_STRIP_ROWS = 4 * LT_PANEL_ROWS,       /* the most outputs that a kernel computes at once */
  LT_PRODUCT_SCRATCH = 384 * LT_STRIP_ROWS /* floats */
};

/* 32 columns of a row of x, as products with integer weights read them. */
typedef struct {
  int8_t values[LT_BLOCK_COLUMNS];
  float scale;
  union {
    uint32_t offset; /* the integer sums start from this, which cancels the weights' zero point */
    float sum;       /* for int4_affine, which has none: the sum of the columns, to multiply its minima by */
  };
} lt_input_block;

typedef struct {
  const void *x;    /* floats, or what `encode` made of them */
  int64_t x_stride; /* in bytes */
  int64_t rows;
  const lt_weight *weight;
  int64_t first, count; /* the weight's rows to use; `first` starts a strip */
  float *sums;          /* [rows][sums_stride], with room for `count` rounded up to strips */
  int64_t sums_stride;
  float *scratch; /* LT_PRODUCT_SCRATCH floats */
  /* The columns to add now. `floats` can take them in parts that start on blocks, and goes on from `sums`;
     the other ways take them all. */
  int64_t start, stop;
} lt_product;

/* One way to multiply. */
typedef struct {
  void (*multiply)(const lt_product *product);
  /* Prepares one row of x, in `block_bytes` for each 32 columns. NULL if `multiply` reads floats. */
  void (*encode)(const float *x, int64_t columns, void *to);
  int64_t block_bytes;
} lt_multiplier;

/* A row's end: y = activation(sums + bias) * (factor + factor_bias) + residual. All but `sums` may be NULL,
   and y may be `residual`. */
typedef struct {
  const float *sums, *bias, *factor, *factor_bias, *residual;
  lt_activation activation;
  const float *later_y,
      *later_residual; /* to prefetch: a tile's rows are too short for the hardware prefetcher */
} lt_epilogue;

typedef struct {
  lt_multiplier floats; /* takes a weight of any format and layout */
  lt_multiplier bfloat16_dot;
  void (*finish)(const lt_epilogue *epilogue, int64_t count, float *y);
} lt_float_kernels;

typedef struct {
  lt_multiplier ways[LT_FORMAT_COUNT][2]; /* without the dot-product instruction (VNNI, sdot), and with it */
} lt_integer_kernels;

extern const lt_float_kernels lt_floats_portable, lt_floats_avx2, lt_floats_avx512, lt_floats_neon;
extern const lt_integer_kernels lt_integers_portable, lt_integers_avx2, lt_integers_avx512, lt_integers_neon;

const lt_float_kernels *lt_float_kernels_for(const lt_cpu *cpu);

/* The fastest way that this processor has for this weight. */
const lt_multiplier *lt_multiplier_for(const lt_cpu *cpu, const lt_weight *weight);

#endif
