/* pack(plain weight) -> its packed bytes. unpack(weight) -> [rows, columns] in float32.
   The integer of each is the format of the packed side. */
#include "ops/product.h"

enum { TILE_COLUMNS = 1024, TILE_VALUES = 1 << 16 };

typedef struct {
  lt_weight from, to;
  int64_t tile_rows, column_tiles;
} pack_plan;

static void divide(lt_call *call) {
  pack_plan *plan = (pack_plan *)call->plan;
  plan->tile_rows =
      lt_round_up(TILE_VALUES / lt_min(lt_max(plan->from.columns, 64), TILE_COLUMNS), LT_PANEL_ROWS);
  plan->column_tiles = lt_divide_up(plan->from.columns, TILE_COLUMNS);
  call->tiles[0] = lt_divide_up(plan->from.rows, plan->tile_rows) * plan->column_tiles;
}

static lt_region region_of(const pack_plan *plan, int64_t tile) {
  int64_t row = tile / plan->column_tiles * plan->tile_rows,
          column = tile % plan->column_tiles * TILE_COLUMNS;
  return (lt_region){row, lt_min(plan->tile_rows, plan->from.rows - row), column,
                     lt_min(TILE_COLUMNS, plan->from.columns - column)};
}

static lt_status prepare_pack(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  pack_plan *plan = (pack_plan *)call->plan;
  const lt_tensor *plain = call->inputs[0];
  LT_REQUIRE(plain->rank == 2 && call->integers[0] != LT_PLAIN, error);
  LT_TRY(lt_as_weight(plain, LT_PLAIN, plain->shape[0], plain->shape[1], &plan->from, error));
  LT_TRY(
      lt_as_weight(call->outputs[0], call->integers[0], plain->shape[0], plain->shape[1], &plan->to, error));
  LT_REQUIRE(!lt_formats[plan->to.format].read_only, error);
  divide(call);
  call->scratch_bytes = sizeof(float) * TILE_COLUMNS * LT_PANEL_ROWS;
  return LT_OK;
}

static void run_pack(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const pack_plan *plan = (const pack_plan *)call->plan;
  const lt_weight_kernels *kernels = lt_weight_kernels_for(call->cpu);
  lt_region region = region_of(plan, tile), panel = region;
  for (; panel.row < region.row + region.rows; panel.row += LT_PANEL_ROWS) {
    panel.rows = lt_min(LT_PANEL_ROWS, plan->from.rows - panel.row);
    kernels->read_panel(&plan->from, panel, scratch);
    kernels->write_blocks(plan->to.format, scratch, lt_divide_up(panel.columns, LT_BLOCK_COLUMNS),
                          (uint8_t *)lt_block_at(&plan->to, panel.row, panel.column));
  }
}

static lt_status prepare_unpack(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  const lt_tensor *plain = call->outputs[0];
  LT_REQUIRE(plain->rank == 2 && plain->dtype == LT_FLOAT32 && lt_tensor_is_dense(plain), error);
  LT_TRY(lt_as_weight(call->inputs[0], call->integers[0], plain->shape[0], plain->shape[1],
                      &((pack_plan *)call->plan)->from, error));
  divide(call);
  return LT_OK;
}

static void run_unpack(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const pack_plan *plan = (const pack_plan *)call->plan;
  lt_region region = region_of(plan, tile);
  float *to = (float *)call->outputs[0]->data + region.row * plan->from.columns + region.column;
  lt_weight_kernels_for(call->cpu)->unpack(&plan->from, region, to, plan->from.columns);
}

const lt_op lt_pack_op = {"pack", prepare_pack, run_pack};
const lt_op lt_unpack_op = {"unpack", prepare_unpack, run_unpack};
