/* adapt_rows(x [rows, inputs], y [rows, outputs], choices [rows], adapters) -> y + scale * (x A') B', which
   may be y, where each row has the adapter that its choice names: from 1, or 0 for none.

   `adapters` is a tensor list whose size is their number. For each layer and then each adapter it has A
   [rank, inputs], B' [rank, outputs] and the scale; with a rank of 0, the adapter leaves the layer alone. The
   integer is the layer. */
#include "kernels/low_rank.h"
#include "ops/transformer.h"
#include "tensor/list.h"

#include <string.h>

enum { X, Y, CHOICES, ADAPTERS, INPUTS };
enum { A, B, SCALE, ITEMS };

/* A tile has a share of the rows, as long as its multiplications stay under the bound. */
enum { FEWEST_TILES = 16, TILE_WORK = 1 << 21 };

typedef struct {
  lt_rows x, y, out;
  const lt_list_item *items; /* the layer's */
  int64_t adapters, tile_rows;
} adapt_plan;

static bool is_factor(const lt_list_item *item, int64_t rank, int64_t width) {
  return lt_dtype_is_float(item->dtype) && item->rows == rank &&
         item->row_bytes == width * (int64_t)lt_dtype_size(item->dtype);
}

static lt_status read_adapters(const lt_call *call, adapt_plan *plan, int64_t *largest_rank,
                               lt_error *error) {
  const lt_tensor *adapters = call->inputs[ADAPTERS];
  LT_REQUIRE(adapters->list && adapters->rank == 1 && adapters->shape[0] > 0, error);
  plan->adapters = adapters->shape[0];
  int64_t layer = call->integers[0];
  LT_REQUIRE(layer >= 0 && layer < adapters->list->count / ITEMS / plan->adapters, error);
  plan->items = adapters->list->items + layer * plan->adapters * ITEMS;
  for (int64_t i = 0; i < plan->adapters; i++) {
    const lt_list_item *items = plan->items + i * ITEMS;
    int64_t rank = items[A].rows;
    if (rank == 0) continue;
    LT_REQUIRE(is_factor(&items[A], rank, plan->x.width) && is_factor(&items[B], rank, plan->y.width), error);
    LT_REQUIRE(is_factor(&items[SCALE], 1, 1) && items[SCALE].dtype == LT_FLOAT32, error);
    *largest_rank = lt_max(*largest_rank, rank);
  }
  return LT_OK;
}

static lt_status prepare(lt_call *call, lt_error *error) {
  adapt_plan *plan = (adapt_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, INPUTS, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  LT_REQUIRE(lt_as_rows(call->inputs[X], LT_FLOAT32, &plan->x), error);
  LT_REQUIRE(lt_as_rows(call->inputs[Y], LT_FLOAT32, &plan->y) && plan->y.count == plan->x.count, error);
  LT_REQUIRE(lt_same_shape(call->inputs[Y], call->outputs[0]), error);
  LT_REQUIRE(lt_as_rows(call->outputs[0], LT_FLOAT32, &plan->out), error);
  LT_REQUIRE(lt_is_dense(call->inputs[CHOICES], LT_INT32, plan->x.count), error);
  int64_t rank = 1;
  LT_TRY(read_adapters(call, plan, &rank, error));
  int64_t work = lt_max(rank * (plan->x.width + plan->y.width), 1);
  plan->tile_rows = lt_max(lt_min(plan->x.count / FEWEST_TILES, TILE_WORK / work), 1);
  call->tiles[0] = lt_divide_up(plan->x.count, plan->tile_rows);
  call->scratch_bytes = (size_t)rank * sizeof(float);
  call->flops = 2.0 * (double)plan->x.count * (double)work;
  return LT_OK;
}

static lt_factor factor_of(const lt_list_item *item, int64_t width) {
  lt_factor_type type = item->dtype == LT_FLOAT32   ? LT_FACTOR_FLOAT32
                        : item->dtype == LT_FLOAT16 ? LT_FACTOR_FLOAT16
                                                    : LT_FACTOR_BFLOAT16;
  return (lt_factor){item->data, type, item->rows, width};
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const adapt_plan *plan = (const adapt_plan *)call->plan;
  const lt_low_rank_kernels *kernels = lt_low_rank_for(call->cpu->isa);
  for (int64_t row = tile * plan->tile_rows; row < lt_min((tile + 1) * plan->tile_rows, plan->x.count);
       row++) {
    const float *y = (const float *)plan->y.data + row * plan->y.stride;
    float *out = (float *)plan->out.data + row * plan->out.stride;
    if (out != y) memcpy(out, y, (size_t)plan->y.width * sizeof *y);
    int64_t choice = ((const int32_t *)call->inputs[CHOICES]->data)[row];
    if (choice < 0 || choice > plan->adapters) {
      lt_call_fault(call, "a row names an adapter that is not in the list");
      return;
    }
    const lt_list_item *items = choice > 0 ? plan->items + (choice - 1) * ITEMS : NULL;
    if (!items || items[A].rows == 0) continue;
    lt_factor a = factor_of(&items[A], plan->x.width), b = factor_of(&items[B], plan->y.width);
    kernels->down(scratch, &a, (const float *)plan->x.data + row * plan->x.stride,
                  *(const float *)items[SCALE].data);
    kernels->up(out, &b, scratch);
  }
}

const lt_op lt_adapt_rows_op = {"adapt_rows", prepare, run_tile};
