/* linear(x, residual?, weight, bias?, ...) -> y, ...
     y = activation(x weight^T + bias) + residual
   gated_linear(x, residual?, gate, bias?, up, bias?) -> y
     y = activation(x gate^T + bias) * (x up^T + bias) + residual
   linear_transposed(x, residual?, weight, bias?) -> y
     y = activation(x weight + bias) + residual, in float32 whatever the weight's format

   The integers are the activation and the format of each weight. `linear` takes up to three weights, which
   share the pass over x, and gives an output for each. Only a lone output may have a residual, which may be
   that output itself. All but the weights are float32 rows. */
#include "kernels/linear.h"
#include "ops/product.h"

#include <string.h>

enum {
  MAX_WEIGHTS = 3,
  TILE_ROWS = 144,         /* more rows reuse each loaded weight more often, but leave fewer tiles to share */
  MAX_TILE_COLUMNS = 1024, /* bounds the scratch that holds a tile's sums */
  ENCODED_AT_ONCE = 1 << 12, /* the values of x that one tile quantizes */
  LONG_SUM = 8192            /* inner sizes above this are split, or a tile would outlast a deadline */
};

typedef struct {
  lt_weight weights[MAX_WEIGHTS];
  const lt_multiplier *multiplier; /* one serves all the weights */
  int64_t rows, x_stride, residual_stride, y_strides[MAX_WEIGHTS];
  int64_t tile_rows, tile_columns, column_tiles;
  /* Usually the whole inner size: one phase quantizes x, if the multiplier needs that, and the next
     multiplies. A long float product, such as a gradient's over the vocabulary, is split along the inner axis
     (split-K): each phase adds `tile_depth` columns to partial sums that are kept in the shared memory. */
  int64_t tile_depth;
  bool gated, transposed;
} linear_plan;
_Static_assert(sizeof(linear_plan) <= LT_PLAN_BYTES, "the plan fits");

static const lt_tensor *bias_of(const lt_call *call, int weight) {
  return call->inputs[3 + 2 * weight];
}

static int64_t encoded_stride(const linear_plan *plan) {
  return lt_divide_up(plan->weights[0].columns, LT_BLOCK_COLUMNS) * plan->multiplier->block_bytes;
}

static int64_t rows_encoded_at_once(const linear_plan *plan) {
  return lt_even_share(plan->rows, lt_divide_up(ENCODED_AT_ONCE, plan->weights[0].columns + 1), 1);
}

/* Pads each row of a tile's sums by a cache line: with a power-of-two stride, all rows would map to the same
   cache sets. */
static int64_t sums_stride(const linear_plan *plan) {
  return plan->tile_columns + 16;
}

static bool sums_in_parts(const linear_plan *plan) {
  return plan->tile_depth < plan->weights[0].columns;
}

static lt_status read_weight(lt_call *call, int index, int64_t depth, lt_error *error) {
  linear_plan *plan = (linear_plan *)call->plan;
  int output = plan->gated ? 0 : index;
  lt_rows y;
  LT_REQUIRE(lt_as_rows(call->outputs[output], LT_FLOAT32, &y) && y.count == plan->rows, error);
  LT_REQUIRE(!bias_of(call, index) || lt_is_dense(bias_of(call, index), LT_FLOAT32, y.width), error);
  lt_weight *weight = &plan->weights[index];
  int64_t rows = plan->transposed ? depth : y.width, columns = plan->transposed ? y.width : depth;
  LT_TRY(lt_as_weight(call->inputs[2 + 2 * index], call->integers[1 + index], rows, columns, weight, error));
  if (plan->transposed) *weight = lt_weight_transpose(*weight);
  const lt_multiplier *multiplier = lt_multiplier_for(call->cpu, weight);
  LT_REQUIRE(index == 0 || multiplier == plan->multiplier, error);
  plan->multiplier = multiplier;
  plan->y_strides[output] = y.stride;
  return LT_OK;
}

static lt_status read_operands(lt_call *call, int weights, lt_error *error) {
  linear_plan *plan = (linear_plan *)call->plan;
  LT_REQUIRE(weights >= 1 && weights <= MAX_WEIGHTS, error);
  LT_TRY(lt_expect_operands(call, 2 + 2 * weights, 0xaaU, plan->gated ? 1 : weights, error));
  LT_TRY(lt_expect_attributes(call, 1 + weights, 0, error));
  LT_REQUIRE(call->integers[0] >= 0 && call->integers[0] < LT_ACTIVATION_COUNT, error);
  lt_rows x, residual = {0};
  LT_REQUIRE(lt_as_rows(call->inputs[0], LT_FLOAT32, &x), error);
  if (call->inputs[1]) {
    LT_REQUIRE(call->output_count == 1 && lt_same_shape(call->inputs[1], call->outputs[0]), error);
    LT_REQUIRE(lt_as_rows(call->inputs[1], LT_FLOAT32, &residual), error);
  }
  plan->rows = x.count, plan->x_stride = x.stride, plan->residual_stride = residual.stride;
  for (int i = 0; i < weights; i++) LT_TRY(read_weight(call, i, x.width, error));
  return LT_OK;
}

/* The preferred height of a tile. An unpacked weight is packed again by every tile, so taller tiles spread
   that cost. Integer products are so quick that storing the output dominates, and short, wide tiles store
   longer contiguous runs. */
static int64_t enough_rows(const linear_plan *plan) {
  if (plan->weights[0].layout != LT_PACKED) return 2L * TILE_ROWS;
  return plan->multiplier->encode ? TILE_ROWS / 2 : TILE_ROWS;
}

/* Chooses a tile of about LT_TILE_PRODUCTS multiplications. It is as tall as is useful, so that a weight that
   is loaded once serves many rows, and narrow enough that there are a dozen tiles for the threads to share.
   Under 24 rows a tile is bound by memory and no quicker, so it is sized as if it had 24. */
static void divide(linear_plan *plan, int outputs) {
  plan->tile_depth = plan->weights[0].columns;
  if (plan->tile_depth > LONG_SUM && plan->rows > 4 && !plan->gated && !plan->multiplier->encode)
    plan->tile_depth =
        lt_even_share(plan->tile_depth, lt_max(LONG_SUM / 4, lt_divide_up(plan->tile_depth, LT_MAX_PHASES)),
                      LT_BLOCK_COLUMNS);
  int64_t depth = lt_max(1, plan->tile_depth) * (plan->gated ? 2 : 1), width = 0;
  for (int i = 0; i < outputs; i++) width += plan->weights[i].rows;
  int64_t tallest = lt_min(enough_rows(plan), lt_max(24, 2L * LT_TILE_PRODUCTS / LT_STRIP_ROWS / depth));
  plan->tile_rows = lt_even_share(plan->rows, tallest, 12);
  int64_t widest = lt_min(MAX_TILE_COLUMNS, LT_TILE_PRODUCTS / lt_max(plan->tile_rows, 24) / depth);
  int64_t shared = width * lt_min(16, lt_divide_up(plan->rows, plan->tile_rows)) / 12;
  plan->tile_columns = lt_max(1, lt_min(widest, shared) / LT_STRIP_ROWS) * LT_STRIP_ROWS;
  for (int i = 0; i < outputs; i++)
    plan->column_tiles += lt_divide_up(plan->weights[i].rows, plan->tile_columns);
}

static lt_status prepare(lt_call *call, int weights, lt_error *error) {
  linear_plan *plan = (linear_plan *)call->plan;
  LT_TRY(read_operands(call, weights, error));
  divide(plan, call->output_count);
  if (plan->column_tiles == 0) return LT_OK;
  int64_t tiles = lt_divide_up(plan->rows, plan->tile_rows) * plan->column_tiles;
  if (plan->multiplier->encode) {
    call->tiles[0] = lt_divide_up(plan->rows, rows_encoded_at_once(plan));
    call->tiles[1] = tiles;
    call->shared_bytes = plan->rows * encoded_stride(plan);
  } else if (sums_in_parts(plan)) {
    for (int phase = 0; phase * plan->tile_depth < plan->weights[0].columns; phase++)
      call->tiles[phase] = tiles;
    call->shared_bytes = tiles * plan->tile_rows * sums_stride(plan) * sizeof(float);
  } else {
    call->tiles[0] = tiles;
  }
  call->scratch_bytes =
      (LT_PRODUCT_SCRATCH + (plan->gated ? 2 : 1) * plan->tile_rows * sums_stride(plan)) * sizeof(float);
  for (int i = 0; i < weights; i++)
    call->flops += 2.0 * (double)plan->rows * (double)(plan->weights[i].rows * plan->weights[i].columns);
  return LT_OK;
}

static lt_status prepare_linear(lt_call *call, lt_error *error) {
  return prepare(call, call->output_count, error);
}

static lt_status prepare_gated(lt_call *call, lt_error *error) {
  ((linear_plan *)call->plan)->gated = true;
  return prepare(call, 2, error);
}

static lt_status prepare_transposed(lt_call *call, lt_error *error) {
  ((linear_plan *)call->plan)->transposed = true;
  return prepare(call, 1, error);
}

static void encode_rows(const lt_call *call, int64_t tile) {
  const linear_plan *plan = (const linear_plan *)call->plan;
  const float *x = call->inputs[0]->data;
  int64_t count = rows_encoded_at_once(plan), stride = encoded_stride(plan);
  for (int64_t row = tile * count; row < lt_min(plan->rows, (tile + 1) * count); row++)
    plan->multiplier->encode(x + row * plan->x_stride, plan->weights[0].columns,
                             (uint8_t *)call->shared + row * stride);
}

/* The part of one output that a tile computes. */
typedef struct {
  int output;
  int64_t row, rows, column, columns;
  int64_t start, stop; /* along the sum */
} linear_tile;

static linear_tile locate(const linear_plan *plan, int phase, int64_t index) {
  linear_tile tile = {.row = index / plan->column_tiles * plan->tile_rows,
                      .column = index % plan->column_tiles * plan->tile_columns};
  while (tile.column >= plan->weights[tile.output].rows)
    tile.column -= lt_round_up(plan->weights[tile.output++].rows, plan->tile_columns);
  tile.rows = lt_min(plan->tile_rows, plan->rows - tile.row);
  tile.columns = lt_min(plan->tile_columns, plan->weights[tile.output].rows - tile.column);
  tile.start = sums_in_parts(plan) ? phase * plan->tile_depth : 0;
  tile.stop = lt_min(tile.start + plan->tile_depth, plan->weights[0].columns);
  return tile;
}

static void multiply(const lt_call *call, linear_tile tile, int weight, float *sums, float *scratch) {
  const linear_plan *plan = (const linear_plan *)call->plan;
  if (plan->weights[weight].columns == 0) {
    memset(sums, 0, tile.rows * sums_stride(plan) * sizeof *sums);
    return;
  }
  const uint8_t *x = plan->multiplier->encode ? call->shared : call->inputs[0]->data;
  int64_t stride = plan->multiplier->encode ? encoded_stride(plan) : plan->x_stride * (int64_t)sizeof(float);
  plan->multiplier->multiply(&(lt_product){.x = x + tile.row * stride,
                                           .x_stride = stride,
                                           .rows = tile.rows,
                                           .weight = &plan->weights[weight],
                                           .first = tile.column,
                                           .count = tile.columns,
                                           .sums = sums,
                                           .sums_stride = sums_stride(plan),
                                           .scratch = scratch,
                                           .start = tile.start,
                                           .stop = tile.stop});
}

static float *floats_at(const lt_tensor *optional, int64_t offset) {
  return optional ? (float *)optional->data + offset : NULL;
}

static float *output_row(const lt_call *call, linear_tile tile, int64_t i) {
  const linear_plan *plan = (const linear_plan *)call->plan;
  return floats_at(call->outputs[tile.output], (tile.row + i) * plan->y_strides[tile.output] + tile.column);
}

static const float *residual_row(const lt_call *call, linear_tile tile, int64_t i) {
  return floats_at(call->inputs[1],
                   (tile.row + i) * ((const linear_plan *)call->plan)->residual_stride + tile.column);
}

static void finish(const lt_call *call, linear_tile tile, const float *sums, const float *factors) {
  const linear_plan *plan = (const linear_plan *)call->plan;
  const lt_float_kernels *kernels = lt_float_kernels_for(call->cpu);
  lt_epilogue epilogue = {.bias = floats_at(bias_of(call, tile.output), tile.column),
                          .factor_bias = plan->gated ? floats_at(bias_of(call, 1), tile.column) : NULL,
                          .activation = (lt_activation)call->integers[0]};
  for (int64_t i = 0; i < tile.rows; i++) {
    int64_t later = lt_min(i + 1 + 256 / tile.columns, tile.rows - 1);
    epilogue.sums = sums + i * sums_stride(plan);
    epilogue.factor = plan->gated ? factors + i * sums_stride(plan) : NULL;
    epilogue.residual = residual_row(call, tile, i);
    epilogue.later_y = output_row(call, tile, later);
    epilogue.later_residual = residual_row(call, tile, later);
    kernels->finish(&epilogue, tile.columns, output_row(call, tile, i));
  }
}

static void compute(const lt_call *call, int phase, int64_t index, float *scratch) {
  const linear_plan *plan = (const linear_plan *)call->plan;
  linear_tile tile = locate(plan, phase, index);
  int64_t size = plan->tile_rows * sums_stride(plan);
  float *sums = sums_in_parts(plan) ? (float *)call->shared + index * size : scratch + LT_PRODUCT_SCRATCH;
  multiply(call, tile, tile.output, sums, scratch);
  if (plan->gated) multiply(call, tile, 1, sums + size, scratch);
  if (tile.stop == plan->weights[0].columns) finish(call, tile, sums, sums + size);
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  if (phase == 0 && ((const linear_plan *)call->plan)->multiplier->encode)
    encode_rows(call, tile);
  else
    compute(call, phase, tile, scratch);
}

const lt_op lt_linear_op = {"linear", prepare_linear, run_tile};
const lt_op lt_gated_linear_op = {"gated_linear", prepare_gated, run_tile};
const lt_op lt_linear_transposed_op = {"linear_transposed", prepare_transposed, run_tile};
