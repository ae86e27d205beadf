/* decode_gguf(bytes [rows, bytes of a row]) -> a weight, with the integers (GGUF's type, format)

   The result is dense float32 if the format is LT_PLAIN, and otherwise packed. int4_affine takes the levels
   of a type that fits it as they are. Other formats round the decoded values, a panel at a time. */
#include "base/half.h"
#include "kernels/gguf.h"
#include "ops/product.h"

enum { TILE_COLUMNS = 1024, TILE_VALUES = LT_PANEL_ROWS * TILE_COLUMNS };

typedef struct {
  const lt_gguf_type *type;
  lt_weight to;
  int64_t column_tiles;
} decode_plan;

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 2, 0, error));
  decode_plan *plan = (decode_plan *)call->plan;
  const lt_tensor *bytes = call->inputs[0];
  const lt_gguf_type *type = plan->type = lt_gguf_type_of(call->integers[0]);
  LT_REQUIRE(type && bytes->rank == 2 && bytes->shape[1] % type->block_bytes == 0, error);
  LT_REQUIRE(bytes->shape[1] < INT32_MAX && lt_is_dense(bytes, LT_UINT8, lt_tensor_count(bytes)), error);
  int64_t rows = bytes->shape[0], columns = bytes->shape[1] / type->block_bytes * type->block_values;
  LT_TRY(lt_as_weight(call->outputs[0], call->integers[1], rows, columns, &plan->to, error));
  if (plan->to.layout == LT_STRIDED)
    LT_REQUIRE(lt_is_dense(call->outputs[0], LT_FLOAT32, rows * columns), error);
  else
    LT_REQUIRE(plan->to.format == LT_FORMAT_INT4_AFFINE ? type->affine
                                                        : !lt_formats[plan->to.format].read_only,
               error);
  plan->column_tiles = lt_divide_up(columns, TILE_COLUMNS);
  call->tiles[0] = lt_divide_up(rows, LT_PANEL_ROWS) * plan->column_tiles;
  call->scratch_bytes = 2 * sizeof(float) * TILE_VALUES;
  return LT_OK;
}

static void decode_group(const lt_call *call, int64_t row, int64_t column, lt_gguf_group *group) {
  const lt_gguf_type *type = ((const decode_plan *)call->plan)->type;
  const uint8_t *bytes = (const uint8_t *)call->inputs[0]->data + row * call->inputs[0]->shape[1];
  uint32_t index = (uint32_t)(column / LT_BLOCK_COLUMNS),
           groups = (uint32_t)type->block_values / LT_BLOCK_COLUMNS;
  type->decode(bytes + (int64_t)(index / groups) * type->block_bytes, index % groups, group);
}

/* to[rows][stride] = the region's values. */
static void decode_values(const lt_call *call, lt_region region, float *to, int64_t stride) {
  for (int64_t i = 0; i < region.rows; i++)
    for (int64_t j = 0; j < region.columns; j += LT_BLOCK_COLUMNS) {
      lt_gguf_group group;
      float values[LT_BLOCK_COLUMNS];
      decode_group(call, region.row + i, region.column + j, &group);
      for (int half = 0; half < 2; half++)
        for (int k = 16 * half; k < 16 * half + 16; k++)
          values[k] = group.scales[half] * (float)group.levels[k] + group.minimum;
      memcpy(to + i * stride + j, values, sizeof values);
    }
}

static void keep_levels(const lt_call *call, lt_region region, uint8_t *blocks) {
  const lt_format format = LT_FORMAT_INT4_AFFINE;
  for (int64_t j = 0; j < region.columns; j += LT_BLOCK_COLUMNS, blocks += lt_block_bytes(format)) {
    uint16_t *scales = (uint16_t *)(blocks + lt_value_bytes(format));
    if (region.rows < LT_PANEL_ROWS) memset(blocks, 0, lt_block_bytes(format));
    for (int64_t i = 0; i < region.rows; i++) {
      lt_gguf_group group;
      uint8_t pairs[16];
      decode_group(call, region.row + i, region.column + j, &group);
      for (int k = 0; k < 16; k++) pairs[k] = (uint8_t)(group.levels[k] | group.levels[k + 16] << 4);
      for (int k = 0; k < 16; k += 4) memcpy(blocks + lt_byte_in_block(format, i, k), pairs + k, 4);
      scales[i] = lt_float_to_float16(group.scales[0]);
      scales[LT_PANEL_ROWS + i] = lt_float_to_float16(group.minimum);
    }
  }
}

static void round_values(const lt_call *call, lt_region region, float *scratch, uint8_t *blocks) {
  const lt_weight_kernels *kernels = lt_weight_kernels_for(call->cpu);
  lt_weight values = {scratch, LT_FORMAT_FLOAT32, LT_STRIDED, region.rows, region.columns, region.columns, 1};
  decode_values(call, region, scratch, region.columns);
  kernels->read_panel(&values, (lt_region){0, region.rows, 0, region.columns}, scratch + TILE_VALUES);
  kernels->write_blocks(((const decode_plan *)call->plan)->to.format, scratch + TILE_VALUES,
                        region.columns / LT_BLOCK_COLUMNS, blocks);
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const decode_plan *plan = (const decode_plan *)call->plan;
  const lt_weight *to = &plan->to;
  int64_t row = tile / plan->column_tiles * LT_PANEL_ROWS, column = tile % plan->column_tiles * TILE_COLUMNS;
  lt_region region = {row, lt_min(LT_PANEL_ROWS, to->rows - row), column,
                      lt_min(TILE_COLUMNS, to->columns - column)};
  if (to->layout == LT_STRIDED)
    decode_values(call, region, (float *)to->data + row * to->columns + column, to->columns);
  else if (to->format == LT_FORMAT_INT4_AFFINE)
    keep_levels(call, region, (uint8_t *)lt_block_at(to, row, column));
  else
    round_values(call, region, scratch, (uint8_t *)lt_block_at(to, row, column));
}

const lt_op lt_decode_gguf_op = {"decode_gguf", prepare, run_tile};
