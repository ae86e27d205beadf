/* matmul(a [..., m, k], b [..., k, n], addend?) -> [..., m, n] = a b + addend, in float32.

   The inputs have the output's rank and any strides, and broadcast along its leading axes. The addend has the
   output's shape, and may be the output itself. */
#include "kernels/gemm.h"
#include "ops/product.h"

#include <math.h>
#include <string.h>

enum { LONG_SUM = 384, SMALLEST_SIDE = 96, SMALLEST_TILE = 1 << 18 };

typedef struct {
  int64_t batches, rows, columns, depth; /* of a tile; a long sum goes on through the phases */
  int64_t row_tiles, column_tiles, batch_count;
} matmul_plan;

static lt_matrix matrix_at(const lt_tensor *tensor, const lt_tensor *output, int64_t batch) {
  int last = tensor->rank - 1;
  float *data = tensor->data;
  for (int axis = last - 2; axis >= 0 && batch > 0; batch /= output->shape[axis--])
    if (tensor->shape[axis] != 1) data += batch % output->shape[axis] * tensor->strides[axis];
  return (lt_matrix){data, tensor->shape[last - 1], tensor->shape[last], tensor->strides[last - 1],
                     tensor->strides[last]};
}

static lt_status check(const lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 3, 1U << 2, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  const lt_tensor *a = call->inputs[0], *b = call->inputs[1], *addend = call->inputs[2],
                  *c = call->outputs[0];
  int last = c->rank - 1;
  LT_REQUIRE(a->dtype == LT_FLOAT32 && b->dtype == LT_FLOAT32 && c->dtype == LT_FLOAT32, error);
  LT_REQUIRE(c->rank >= 2 && a->rank == c->rank && b->rank == c->rank, error);
  LT_REQUIRE(a->shape[last] == b->shape[last - 1], error);
  LT_REQUIRE(a->shape[last - 1] == c->shape[last - 1] && b->shape[last] == c->shape[last], error);
  for (int axis = 0; axis < last - 1; axis++) {
    LT_REQUIRE(a->shape[axis] == c->shape[axis] || a->shape[axis] == 1, error);
    LT_REQUIRE(b->shape[axis] == c->shape[axis] || b->shape[axis] == 1, error);
  }
  LT_REQUIRE(!addend || (addend->dtype == LT_FLOAT32 && lt_same_shape(addend, c)), error);
  if (lt_tensor_count(c) == 0) return LT_OK;
  LT_REQUIRE(c->shape[last] == 1 || c->strides[last] == 1, error);
  LT_REQUIRE(c->shape[last - 1] == 1 || c->strides[last - 1] >= c->shape[last], error);
  return LT_OK;
}

/* Tiles are as square as the shape allows, and a product worth sharing has at least eight. */
static matmul_plan divide(int64_t batches, int64_t m, int64_t n, int64_t k) {
  matmul_plan plan = {.batch_count = batches};
  plan.depth = lt_even_share(k, lt_max(LONG_SUM, lt_divide_up(k, LT_MAX_PHASES)), 1);
  double eighth = (double)batches * (double)lt_max(m, 8) * (double)lt_max(n, 8) * (double)plan.depth / 8;
  int64_t products = (int64_t)fmin(fmax(eighth, SMALLEST_TILE), LT_TILE_PRODUCTS);
  int64_t area = lt_max(products / plan.depth, (int64_t)SMALLEST_SIDE * SMALLEST_SIDE / 2);
  int64_t side = lt_max((int64_t)sqrt((double)area), SMALLEST_SIDE);
  plan.rows = lt_even_share(m, lt_max(side, area / lt_max(n, 16)), 6);
  plan.columns = lt_even_share(n, lt_max(SMALLEST_SIDE, area / lt_max(plan.rows, 16)), 16);
  plan.batches = lt_max(1, products / plan.depth / (lt_max(m, 16) * lt_max(n, 16)));
  plan.row_tiles = lt_divide_up(m, plan.rows);
  plan.column_tiles = lt_divide_up(n, plan.columns);
  return plan;
}

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(check(call, error));
  LT_TRY(lt_blis_check(error));
  const lt_tensor *c = call->outputs[0];
  if (lt_tensor_count(c) == 0) return LT_OK;
  lt_matrix a = matrix_at(call->inputs[0], c, 0), b = matrix_at(call->inputs[1], c, 0);
  matmul_plan *plan = (matmul_plan *)call->plan;
  *plan = divide(lt_tensor_count(c) / (a.rows * b.columns), a.rows, b.columns, a.columns);
  for (int phase = 0; phase == 0 || phase * plan->depth < a.columns; phase++)
    call->tiles[phase] =
        lt_divide_up(plan->batch_count, plan->batches) * plan->row_tiles * plan->column_tiles;
  call->scratch_bytes = lt_gemm_scratch(a, b) * sizeof(float);
  call->flops = 2.0 * (double)lt_tensor_count(c) * (double)a.columns;
  call->uses_blis = lt_gemm_uses_blis;
  return LT_OK;
}

static void copy_matrix(lt_matrix from, lt_matrix to) {
  for (int64_t i = 0; i < to.rows; i++) {
    const float *source = from.data + i * from.row_stride;
    float *target = to.data + i * to.row_stride;
    if (from.column_stride != 1)
      for (int64_t j = 0; j < to.columns; j++) target[j] = source[j * from.column_stride];
    else if (target != source)
      memmove(target, source, to.columns * sizeof *target);
  }
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  const matmul_plan *plan = (const matmul_plan *)call->plan;
  const lt_tensor *output = call->outputs[0], *addend = call->inputs[2];
  int64_t j = tile % plan->column_tiles * plan->columns, k = phase * plan->depth;
  int64_t i = tile / plan->column_tiles % plan->row_tiles * plan->rows;
  int64_t first = tile / plan->column_tiles / plan->row_tiles * plan->batches;
  for (int64_t batch = first; batch < lt_min(first + plan->batches, plan->batch_count); batch++) {
    lt_matrix a = matrix_at(call->inputs[0], output, batch), b = matrix_at(call->inputs[1], output, batch);
    int64_t rows = lt_min(plan->rows, a.rows - i), columns = lt_min(plan->columns, b.columns - j);
    int64_t depth = lt_min(plan->depth, a.columns - k);
    lt_matrix c = lt_submatrix(matrix_at(output, output, batch), i, rows, j, columns);
    if (addend && phase == 0)
      copy_matrix(lt_submatrix(matrix_at(addend, output, batch), i, rows, j, columns), c);
    if (depth > 0) a = lt_submatrix(a, i, rows, k, depth), b = lt_submatrix(b, k, depth, j, columns);
    lt_gemm(call->cpu, a, b, c, addend || phase > 0, scratch);
  }
}

const lt_op lt_matmul_op = {"matmul", prepare, run_tile};
