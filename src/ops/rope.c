/* rope: rotary positions. The inverse rotation is its backward.

   inputs    x [batch, length, heads, width]; cos and sin [batch or 1, length, pairs], with 2 * pairs <= width
   integers  interleaved, inverse
   outputs   y, which may be x */
#include "kernels/rows.h"
#include "ops/transformer.h"

enum { TILE_ELEMENTS = 16384 };

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 3, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 2, 0, error));
  const lt_tensor *x = call->inputs[0], *cos = call->inputs[1];
  LT_REQUIRE(x->rank == 4 && lt_same_float_rows(x, call->outputs[0]), error);
  LT_REQUIRE(cos->rank == 3 && lt_same_float_rows(cos, call->inputs[2]), error);
  LT_REQUIRE(cos->shape[0] == 1 || cos->shape[0] == x->shape[0], error);
  LT_REQUIRE(cos->shape[1] == x->shape[1] && cos->shape[2] <= x->shape[3] / 2, error);
  if (lt_tensor_count(x) == 0) return LT_OK;
  lt_row_tiles *cut = (lt_row_tiles *)call->plan;
  *cut = lt_cut_rows(x->shape[0] * x->shape[1], x->shape[2] * x->shape[3], TILE_ELEMENTS);
  call->tiles[0] = cut->tiles;
  call->flops = 3 * (double)lt_tensor_count(x);
  return LT_OK;
}

static float *at_token(const lt_tensor *tensor, int64_t batch, int64_t position) {
  return (float *)tensor->data + batch * lt_broadcast_stride(tensor, 0) + position * tensor->strides[1];
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const lt_row_tiles *cut = (const lt_row_tiles *)call->plan;
  const lt_row_kernels *kernels = lt_rows_for(call->cpu->isa);
  const lt_tensor *x = call->inputs[0], *cos = call->inputs[1], *sin = call->inputs[2], *y = call->outputs[0];
  lt_rotation rotation = {.width = x->shape[3],
                          .pairs = cos->shape[2],
                          .interleaved = call->integers[0] != 0,
                          .inverse = call->integers[1] != 0};
  for (int64_t token = tile * cut->each; token < lt_end_of_tile(cut, tile); token++) {
    int64_t batch = token / x->shape[1], position = token % x->shape[1];
    rotation.cos = at_token(cos, batch, position);
    rotation.sin = at_token(sin, batch, position);
    float *from = at_token(x, batch, position), *to = at_token(y, batch, position);
    for (int64_t head = 0; head < x->shape[2]; head++)
      kernels->rotate(&rotation, to + head * y->strides[2], from + head * x->strides[2]);
  }
}

const lt_op lt_rope_op = {"rope", prepare, run_tile};
