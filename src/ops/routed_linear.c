/* routed_linear(x, choices, weight, ...) -> y
     y[slot] = x[slot / (slots / rows of x)] weight[choices[slot]]^T

   A slot is one of a token's choices of an expert. The integers are, for each weight, its format and whether
   it is stored the other way round. The phases sort the slots by expert, gather their rows of x in that
   order, and multiply each expert's run of rows, so each chosen weight is read once and no other is. */
#include "kernels/linear.h"
#include "ops/product.h"

#include <inttypes.h>
#include <string.h>

enum { SORT, GATHER, MULTIPLY };
enum { FIRST_WEIGHT = 2, RUN_ROWS = 72, MAX_TILE_COLUMNS = 512, GATHERED_AT_ONCE = 1 << 13 };

/* Neighbours in the sorted order that chose one expert. Unused runs have no rows. */
typedef struct {
  int64_t expert, first, rows;
} run;

typedef struct {
  const lt_multiplier *multiplier;
  int64_t experts, slots, slots_a_row, depth, width;
  int64_t row_bytes, most_runs, tile_columns, column_tiles, slots_a_tile;
} routed_plan;
_Static_assert(sizeof(routed_plan) <= LT_PLAN_BYTES, "the plan fits");

/* The shared memory: the gathered rows, and then these. */
typedef struct {
  run *runs;
  int64_t *order; /* the slots, sorted by expert */
  int64_t *next;  /* by expert: where its next slot goes */
} routing;

static int64_t gathered_bytes(const routed_plan *plan) {
  return lt_round_up(plan->slots * plan->row_bytes, 64);
}

static routing routing_of(const lt_call *call) {
  const routed_plan *plan = (const routed_plan *)call->plan;
  run *runs = (run *)((uint8_t *)call->shared + gathered_bytes(plan));
  int64_t *order = (int64_t *)(runs + plan->most_runs);
  return (routing){runs, order, order + plan->slots};
}

static lt_status read_weight(const lt_call *call, int64_t expert, lt_weight *weight, lt_error *error) {
  const routed_plan *plan = (const routed_plan *)call->plan;
  bool turned = call->integers[2 * expert + 1] != 0;
  LT_TRY(lt_as_weight(call->inputs[FIRST_WEIGHT + expert], call->integers[2 * expert],
                      turned ? plan->depth : plan->width, turned ? plan->width : plan->depth, weight, error));
  if (turned) *weight = lt_weight_transpose(*weight);
  return LT_OK;
}

/* Weights of several formats, as when only some experts are being trained, share the float multiplier. */
static lt_status choose_multiplier(lt_call *call, lt_error *error) {
  routed_plan *plan = (routed_plan *)call->plan;
  for (int64_t expert = 0; expert < plan->experts; expert++) {
    lt_weight weight;
    LT_TRY(read_weight(call, expert, &weight, error));
    const lt_multiplier *own = lt_multiplier_for(call->cpu, &weight);
    plan->multiplier =
        expert == 0 || own == plan->multiplier ? own : &lt_float_kernels_for(call->cpu)->floats;
  }
  return LT_OK;
}

static lt_status read_operands(lt_call *call, lt_error *error) {
  routed_plan *plan = (routed_plan *)call->plan;
  plan->experts = call->input_count - FIRST_WEIGHT;
  LT_REQUIRE(plan->experts >= 1 && call->output_count == 1 && call->inputs[0] && call->inputs[1], error);
  LT_TRY(lt_expect_attributes(call, 2 * (int)plan->experts, 0, error));
  lt_rows x, y;
  LT_REQUIRE(lt_as_rows(call->inputs[0], LT_FLOAT32, &x) && lt_as_rows(call->outputs[0], LT_FLOAT32, &y),
             error);
  LT_REQUIRE(lt_is_dense(call->inputs[0], LT_FLOAT32, x.count * x.width), error);
  LT_REQUIRE(lt_is_dense(call->outputs[0], LT_FLOAT32, y.count * y.width), error);
  LT_REQUIRE(lt_is_dense(call->inputs[1], LT_INT64, y.count), error);
  LT_REQUIRE(y.count == 0 || (x.count > 0 && y.count % x.count == 0), error);
  plan->slots = y.count, plan->slots_a_row = y.count / lt_max(x.count, 1);
  plan->depth = x.width, plan->width = y.width;
  return choose_multiplier(call, error);
}

static int64_t sums_stride(const routed_plan *plan) {
  return plan->tile_columns + 16;
}

static lt_status prepare(lt_call *call, lt_error *error) {
  routed_plan *plan = (routed_plan *)call->plan;
  LT_TRY(read_operands(call, error));
  if (plan->slots == 0 || plan->width == 0) return LT_OK;
  plan->row_bytes = plan->multiplier->encode
                        ? lt_divide_up(plan->depth, LT_BLOCK_COLUMNS) * plan->multiplier->block_bytes
                        : plan->depth * (int64_t)sizeof(float);
  plan->most_runs = lt_min(plan->slots, plan->slots / RUN_ROWS + plan->experts);
  int64_t widest = lt_min(MAX_TILE_COLUMNS, LT_TILE_PRODUCTS / RUN_ROWS / lt_max(plan->depth, 1));
  int64_t shared_out = plan->width * lt_min(plan->most_runs, 12) / 12; /* a dozen tiles for the threads */
  plan->tile_columns = lt_max(1, lt_min(widest, shared_out) / LT_STRIP_ROWS) * LT_STRIP_ROWS;
  plan->column_tiles = lt_divide_up(plan->width, plan->tile_columns);
  plan->slots_a_tile = lt_divide_up(GATHERED_AT_ONCE, plan->depth + 1);
  call->tiles[SORT] = 1;
  call->tiles[GATHER] = lt_divide_up(plan->slots, plan->slots_a_tile);
  call->tiles[MULTIPLY] = plan->most_runs * plan->column_tiles;
  call->shared_bytes =
      gathered_bytes(plan) + plan->most_runs * sizeof(run) + (plan->slots + plan->experts) * sizeof(int64_t);
  call->scratch_bytes = (LT_PRODUCT_SCRATCH + RUN_ROWS * sums_stride(plan)) * sizeof(float);
  call->flops = 2.0 * (double)plan->slots * (double)(plan->width * plan->depth);
  return LT_OK;
}

/* A counting sort, which keeps the slots of one expert in their order. */
static void sort(const lt_call *call) {
  const routed_plan *plan = (const routed_plan *)call->plan;
  const int64_t *choices = call->inputs[1]->data;
  routing routes = routing_of(call);
  memset(routes.runs, 0, plan->most_runs * sizeof(run));
  memset(routes.next, 0, plan->experts * sizeof(int64_t));
  for (int64_t slot = 0; slot < plan->slots; slot++) {
    if (choices[slot] < 0 || choices[slot] >= plan->experts) {
      lt_call_fault(call, "the choice %" PRId64 " is not from 0 to %" PRId64, choices[slot],
                    plan->experts - 1);
      return;
    }
    routes.next[choices[slot]]++;
  }
  for (int64_t expert = 0, first = 0, runs = 0; expert < plan->experts; expert++) {
    int64_t count = routes.next[expert];
    for (int64_t done = 0; done < count; done += RUN_ROWS)
      routes.runs[runs++] = (run){expert, first + done, lt_min(RUN_ROWS, count - done)};
    routes.next[expert] = first;
    first += count;
  }
  for (int64_t slot = 0; slot < plan->slots; slot++) routes.order[routes.next[choices[slot]]++] = slot;
}

static void gather(const lt_call *call, int64_t tile) {
  const routed_plan *plan = (const routed_plan *)call->plan;
  const int64_t *order = routing_of(call).order;
  for (int64_t i = tile * plan->slots_a_tile; i < lt_min(plan->slots, (tile + 1) * plan->slots_a_tile); i++) {
    if (plan->depth == 0) return;
    const float *row = (const float *)call->inputs[0]->data + order[i] / plan->slots_a_row * plan->depth;
    uint8_t *to = (uint8_t *)call->shared + i * plan->row_bytes;
    if (plan->multiplier->encode)
      plan->multiplier->encode(row, plan->depth, to);
    else
      memcpy(to, row, plan->row_bytes);
  }
}

static void multiply(const lt_call *call, int64_t tile, float *scratch) {
  const routed_plan *plan = (const routed_plan *)call->plan;
  routing routes = routing_of(call);
  run own = routes.runs[tile / plan->column_tiles];
  lt_weight weight;
  lt_error unused; /* `prepare` has checked every weight */
  if (own.rows == 0 || read_weight(call, own.expert, &weight, &unused) != LT_OK) return;
  int64_t column = tile % plan->column_tiles * plan->tile_columns;
  int64_t columns = lt_min(plan->tile_columns, plan->width - column);
  float *sums = scratch + LT_PRODUCT_SCRATCH;
  if (plan->depth == 0)
    memset(sums, 0, own.rows * sums_stride(plan) * sizeof *sums);
  else
    plan->multiplier->multiply(&(lt_product){.x = (const uint8_t *)call->shared + own.first * plan->row_bytes,
                                             .x_stride = plan->row_bytes,
                                             .rows = own.rows,
                                             .weight = &weight,
                                             .first = column,
                                             .count = columns,
                                             .sums = sums,
                                             .sums_stride = sums_stride(plan),
                                             .scratch = scratch,
                                             .stop = plan->depth});
  for (int64_t i = 0; i < own.rows; i++)
    memcpy((float *)call->outputs[0]->data + routes.order[own.first + i] * plan->width + column,
           sums + i * sums_stride(plan), columns * sizeof *sums);
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  switch (phase) {
  case SORT: sort(call); break;
  case GATHER: gather(call, tile); break;
  default: multiply(call, tile, scratch);
  }
}

const lt_op lt_routed_linear_op = {"routed_linear", prepare, run_tile};
