/* splice_block(a, b?) -> y copies positions between blocks of the paged KV cache.

   All are uint8 [key heads, layers * slab bytes], with slabs for any number of positions. y has some of the
   positions of a, then all of b's, then zeros. The integers are the slabs' format, the number of layers, and
   the first position of a and their count. */
#include "ops/slabs.h"

#include <string.h>

enum { TILE_BYTES = 1 << 17 };
enum { LAYERS = LT_SLAB_INTEGERS, FIRST, COUNT, SPLICE_INTEGERS };

typedef struct {
  lt_slab_format format;
  int64_t positions[3]; /* in a slab of a, of b and of y */
  lt_row_tiles slabs;
} splice_plan;

static lt_status count_positions(const lt_call *call, const lt_tensor *x, int64_t *positions,
                                 lt_error *error) {
  const splice_plan *plan = (const splice_plan *)call->plan;
  int64_t each = call->integers[LAYERS] * lt_slab_offsets_of(plan->format, 1).end;
  LT_REQUIRE(x->rank == 2 && lt_is_dense(x, LT_UINT8, lt_tensor_count(x)) && x->shape[1] % each == 0, error);
  LT_REQUIRE(x->shape[0] == call->inputs[0]->shape[0], error);
  *positions = x->shape[1] / each;
  return LT_OK;
}

static lt_status prepare_splice(lt_call *call, lt_error *error) {
  splice_plan *plan = (splice_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, call->input_count > 1 ? 2 : 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, SPLICE_INTEGERS, 0, error));
  LT_TRY(lt_read_slab_format(call, &plan->format, error));
  int64_t layers = call->integers[LAYERS], first = call->integers[FIRST], count = call->integers[COUNT];
  LT_REQUIRE(layers > 0 && layers < LT_SLAB_MAX_SIZE, error);
  const lt_tensor *a = call->inputs[0], *y = call->outputs[0];
  LT_TRY(count_positions(call, a, &plan->positions[0], error));
  if (call->input_count > 1) LT_TRY(count_positions(call, call->inputs[1], &plan->positions[1], error));
  LT_TRY(count_positions(call, y, &plan->positions[2], error));
  LT_REQUIRE(first >= 0 && count >= 0 && first <= plan->positions[0] - count, error);
  LT_REQUIRE(count + plan->positions[1] <= plan->positions[2] && plan->positions[2] > 0, error);
  plan->slabs = lt_cut_rows(a->shape[0] * layers, y->shape[1] / layers, TILE_BYTES);
  call->tiles[0] = plan->slabs.tiles;
  return LT_OK;
}

/* A position in a slab that has room for `positions`. */
typedef struct {
  char *slab;
  int64_t positions, at;
} slab_cursor;

/* Copies from each of `lines` lines that have an element for each position. */
static void copy_lines(slab_cursor to, int64_t to_start, slab_cursor from, int64_t from_start, int64_t lines,
                       int64_t element, int64_t count) {
  for (int64_t line = 0; line < lines; line++)
    memcpy(to.slab + to_start + (line * to.positions + to.at) * element,
           from.slab + from_start + (line * from.positions + from.at) * element, (size_t)(count * element));
}

static void copy_positions(lt_slab_format format, slab_cursor to, slab_cursor from, int64_t count) {
  lt_slab_offsets a = lt_slab_offsets_of(format, to.positions),
                  b = lt_slab_offsets_of(format, from.positions);
  if (format.precision == LT_CACHE_INT8) copy_lines(to, 0, from, 0, 2, sizeof(float), count);
  copy_lines(to, a.values, from, b.values, 1, format.width * a.element, count);
  if (format.has_keys) copy_lines(to, a.keys, from, b.keys, format.width, a.element, count);
}

static slab_cursor cursor_in(const lt_tensor *x, lt_slab_format format, int64_t positions, int64_t slab,
                             int64_t at) {
  return (slab_cursor){(char *)x->data + slab * lt_slab_offsets_of(format, positions).end, positions, at};
}

static void run_splice(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  const splice_plan *plan = (const splice_plan *)call->plan;
  const int64_t *positions = plan->positions, count = call->integers[COUNT];
  lt_slab_format format = plan->format;
  for (int64_t slab = tile * plan->slabs.each; slab < lt_end_of_tile(&plan->slabs, tile); slab++) {
    slab_cursor to = cursor_in(call->outputs[0], format, positions[2], slab, 0);
    memset(to.slab, 0, (size_t)lt_slab_offsets_of(format, to.positions).end);
    copy_positions(format, to, cursor_in(call->inputs[0], format, positions[0], slab, call->integers[FIRST]),
                   count);
    to.at = count;
    if (positions[1] > 0)
      copy_positions(format, to, cursor_in(call->inputs[1], format, positions[1], slab, 0), positions[1]);
  }
}

const lt_op lt_splice_block_op = {"splice_block", prepare_splice, run_splice};
