/* The two steps of quantizing a weight for known inputs, as GPTQ does (Frantar et al., 2022).

   cholesky_rows(strip [32, n]) -> [32, n]
     One step of a blocked Cholesky factorization: the first 32 rows of the upper triangular factor of a
     symmetric matrix, from its first 32 rows.
   pack_with_feedback(plain weight, factor) -> its bytes in int4_uneven
     The factor is that of kernels/weights.h's lt_feedback, with the weight's columns rounded up to blocks. */
#include "ops/product.h"

#include <math.h>
#include <string.h>

enum { STRIP_ROWS = LT_BLOCK_COLUMNS, STRIP_TILE_BLOCKS = 16, FEWEST_BLOCKS_A_PHASE = 8 };

static lt_status prepare_cholesky(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  const lt_tensor *strip = call->inputs[0];
  LT_REQUIRE(strip->rank == 2 && strip->shape[0] == STRIP_ROWS, error);
  int64_t columns = strip->shape[1];
  LT_REQUIRE(columns > 0 && columns % STRIP_ROWS == 0, error);
  LT_REQUIRE(lt_is_dense(strip, LT_FLOAT32, STRIP_ROWS * columns), error);
  LT_REQUIRE(lt_is_dense(call->outputs[0], LT_FLOAT32, STRIP_ROWS * columns), error);
  call->tiles[0] = 1;
  call->tiles[1] = lt_divide_up(columns / STRIP_ROWS - 1, STRIP_TILE_BLOCKS);
  return LT_OK;
}

/* Solves the square that starts at `column`. The one at column 0, which is on the diagonal, must come first.
 */
static void solve_square(const float *strip, float *factor, int64_t stride, int64_t column) {
  for (int64_t k = 0; k < STRIP_ROWS; k++) {
    float row[STRIP_ROWS];
    memcpy(row, strip + k * stride + column, sizeof row);
    for (int64_t i = 0; i < k; i++)
      for (int j = 0; j < STRIP_ROWS; j++) row[j] -= factor[i * stride + k] * factor[i * stride + column + j];
    float pivot = column == 0 ? sqrtf(row[k]) : factor[k * stride + k];
    for (int j = 0; j < STRIP_ROWS; j++)
      factor[k * stride + column + j] = column + j < k ? 0 : row[j] / pivot;
  }
}

static void run_cholesky(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)scratch;
  int64_t columns = call->inputs[0]->shape[1], first = phase == 0 ? 0 : 1 + tile * STRIP_TILE_BLOCKS;
  int64_t end = phase == 0 ? 1 : lt_min(first + STRIP_TILE_BLOCKS, columns / STRIP_ROWS);
  for (int64_t block = first; block < end; block++)
    solve_square(call->inputs[0]->data, call->outputs[0]->data, columns, block * STRIP_ROWS);
}

/* A tile is one panel. To keep tiles short, the blocks are spread over phases, from the last to the first,
   and the errors wait in the shared memory. */
typedef struct {
  lt_weight from, to;
  int64_t blocks, blocks_a_phase;
} feedback_plan;

static lt_status prepare_feedback(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  feedback_plan *plan = (feedback_plan *)call->plan;
  const lt_tensor *plain = call->inputs[0], *factor = call->inputs[1];
  LT_REQUIRE(plain->rank == 2 && factor->rank == 2, error);
  int64_t rows = plain->shape[0], columns = plain->shape[1], panels = lt_divide_up(rows, LT_PANEL_ROWS);
  LT_TRY(lt_as_weight(plain, LT_PLAIN, rows, columns, &plan->from, error));
  LT_TRY(lt_as_weight(call->outputs[0], LT_FORMAT_INT4_UNEVEN, rows, columns, &plan->to, error));
  int64_t side = lt_round_up(columns, LT_BLOCK_COLUMNS);
  LT_REQUIRE(factor->shape[0] == side && factor->shape[1] == side, error);
  LT_REQUIRE(lt_is_dense(factor, LT_FLOAT32, lt_tensor_count(factor)), error);
  plan->blocks = side / LT_BLOCK_COLUMNS;
  plan->blocks_a_phase = lt_max(FEWEST_BLOCKS_A_PHASE, lt_divide_up(plan->blocks, LT_MAX_PHASES));
  for (int phase = 0; phase * plan->blocks_a_phase < plan->blocks; phase++) call->tiles[phase] = panels;
  call->shared_bytes = panels * plan->blocks * LT_BLOCK_VALUES * sizeof(float);
  call->scratch_bytes = LT_BLOCK_VALUES * sizeof(float);
  return LT_OK;
}

static void run_feedback(const lt_call *call, int phase, int64_t panel, void *scratch) {
  const feedback_plan *plan = (const feedback_plan *)call->plan;
  const lt_weight_kernels *kernels = lt_weight_kernels_for(call->cpu);
  int64_t row = panel * LT_PANEL_ROWS, end = plan->blocks - phase * plan->blocks_a_phase;
  lt_feedback feedback = {.values = scratch,
                          .columns = plan->blocks * LT_BLOCK_COLUMNS,
                          .factor = call->inputs[1]->data,
                          .errors = (float *)call->shared + panel * plan->blocks * LT_BLOCK_VALUES};
  for (int64_t block = end - 1; block >= lt_max(0, end - plan->blocks_a_phase); block--) {
    feedback.column = block * LT_BLOCK_COLUMNS;
    lt_region region = {row, lt_min(LT_PANEL_ROWS, plan->from.rows - row), feedback.column,
                        lt_min(LT_BLOCK_COLUMNS, plan->from.columns - feedback.column)};
    kernels->read_panel(&plan->from, region, scratch);
    kernels->write_with_feedback(&feedback, (uint8_t *)lt_block_at(&plan->to, row, feedback.column));
  }
}

const lt_op lt_cholesky_rows_op = {"cholesky_rows", prepare_cholesky, run_cholesky};
const lt_op lt_pack_with_feedback_op = {"pack_with_feedback", prepare_feedback, run_feedback};
