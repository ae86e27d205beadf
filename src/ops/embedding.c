/* embedding(table, ids) -> [ids..., width], with the integers (format, vocabulary, first, rows)
   embedding_backward(grad, ids, addend?) -> [rows, width], with the integers (padding, vocabulary, first)

   The table holds `rows` rows of the vocabulary, from id `first` on, and any other valid id gives zeros: so
   the parts of a table add up to the whole. The id `padding`, which may be -1, gets no gradient. The addend
   may be the output itself. */
#include "ops/product.h"

#include <inttypes.h>
#include <string.h>

enum { TILE_VALUES = 1 << 14, BACKWARD_TILE_VALUES = 1 << 18 };

typedef struct {
  lt_weight table;
  lt_rows vectors; /* one for each id: the output, or the gradient */
  int64_t tile_rows;
} embedding_plan;

static lt_status read_ids(lt_call *call, const lt_tensor *vectors, int64_t rows, lt_error *error) {
  const lt_tensor *ids = call->inputs[1];
  lt_rows *found = &((embedding_plan *)call->plan)->vectors;
  int64_t vocabulary = call->integers[1], first = call->integers[2];
  LT_REQUIRE(ids->dtype == LT_INT64 || ids->dtype == LT_INT32, error);
  LT_REQUIRE(lt_as_rows(vectors, LT_FLOAT32, found) && found->count == lt_tensor_count(ids), error);
  LT_REQUIRE(first >= 0 && first <= vocabulary && rows <= vocabulary - first, error);
  return LT_OK;
}

/* False after a fault. */
static bool read_id(const lt_call *call, int64_t index, int64_t *id) {
  const lt_tensor *ids = call->inputs[1];
  int64_t offset = lt_tensor_offset(ids, ids->rank, index), vocabulary = call->integers[1];
  *id = ids->dtype == LT_INT64 ? ((const int64_t *)ids->data)[offset] : ((const int32_t *)ids->data)[offset];
  if (*id >= 0 && *id < vocabulary) return true;
  lt_call_fault(call, "id %" PRId64 " is out of range: the table has ids 0 to %" PRId64, *id, vocabulary - 1);
  return false;
}

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 2, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 4, 0, error));
  embedding_plan *plan = (embedding_plan *)call->plan;
  LT_TRY(read_ids(call, call->outputs[0], call->integers[3], error));
  LT_TRY(lt_as_weight(call->inputs[0], call->integers[0], call->integers[3], plan->vectors.width,
                      &plan->table, error));
  plan->tile_rows = lt_divide_up(TILE_VALUES, plan->vectors.width + 1);
  call->tiles[0] = lt_divide_up(plan->vectors.count, plan->tile_rows);
  return LT_OK;
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const embedding_plan *plan = (const embedding_plan *)call->plan;
  int64_t id, end = lt_min((tile + 1) * plan->tile_rows, plan->vectors.count);
  for (int64_t i = tile * plan->tile_rows; i < end && read_id(call, i, &id); i++) {
    float *to = (float *)plan->vectors.data + i * plan->vectors.stride;
    int64_t row = id - call->integers[2];
    if (row >= 0 && row < plan->table.rows)
      lt_weight_row(&plan->table, row, to);
    else
      memset(to, 0, plan->vectors.width * sizeof *to);
  }
}

/* The first phase checks the ids and lists them densely. In the second a tile owns some rows of the table and
   adds to them in the order of the ids, so the sums never vary. */
enum { LIST_IDS, ADD_ROWS };

static lt_status prepare_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 3, 1U << 2, 1, error));
  LT_TRY(lt_expect_attributes(call, 3, 0, error));
  embedding_plan *plan = (embedding_plan *)call->plan;
  const lt_tensor *table = call->outputs[0], *addend = call->inputs[2];
  LT_REQUIRE(table->rank == 2, error);
  LT_TRY(read_ids(call, call->inputs[0], table->shape[0], error));
  LT_REQUIRE(table->shape[1] == plan->vectors.width && lt_is_dense(table, LT_FLOAT32, lt_tensor_count(table)),
             error);
  LT_REQUIRE(!addend || lt_is_dense(addend, LT_FLOAT32, lt_tensor_count(table)), error);
  plan->tile_rows = lt_divide_up(BACKWARD_TILE_VALUES, plan->vectors.width + 1);
  call->tiles[LIST_IDS] = lt_divide_up(plan->vectors.count, TILE_VALUES);
  call->tiles[ADD_ROWS] = lt_divide_up(table->shape[0], plan->tile_rows);
  call->shared_bytes = plan->vectors.count * sizeof(int64_t);
  return LT_OK;
}

static void list_ids(const lt_call *call, int64_t tile) {
  int64_t *ids = call->shared, count = ((const embedding_plan *)call->plan)->vectors.count;
  for (int64_t i = tile * TILE_VALUES; i < lt_min((tile + 1) * TILE_VALUES, count); i++)
    if (!read_id(call, i, &ids[i])) return;
}

static void add_rows(const lt_call *call, int64_t tile) {
  const embedding_plan *plan = (const embedding_plan *)call->plan;
  const lt_tensor *table = call->outputs[0], *addend = call->inputs[2];
  const int64_t *ids = call->shared;
  int64_t width = plan->vectors.width, first = tile * plan->tile_rows;
  int64_t rows = lt_min(plan->tile_rows, table->shape[0] - first);
  float *sums = (float *)table->data + first * width;
  if (!addend)
    memset(sums, 0, rows * width * sizeof *sums);
  else if (addend->data != table->data)
    memmove(sums, (const float *)addend->data + first * width, rows * width * sizeof *sums);
  for (int64_t i = 0; i < plan->vectors.count; i++) {
    int64_t row = ids[i] - call->integers[2] - first;
    if (row < 0 || row >= rows || ids[i] == call->integers[0]) continue;
    const float *grad = (const float *)plan->vectors.data + i * plan->vectors.stride;
    for (int64_t j = 0; j < width; j++) sums[row * width + j] += grad[j];
  }
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)scratch;
  (phase == LIST_IDS ? list_ids : add_rows)(call, tile);
}

const lt_op lt_embedding_op = {"embedding", prepare, run_tile};
const lt_op lt_embedding_backward_op = {"embedding_backward", prepare_backward, run_backward};
