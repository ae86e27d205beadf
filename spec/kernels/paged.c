/* Paged attention and LoRA by row, against plain loops in double precision. */
#include "harness.h"

#include "base/half.h"
#include "kernels/paged.h"
#include "ops/transformer.h"
#include "tensor/list.h"

#include <math.h>
#include <string.h>

enum { KEY_HEADS = 2, GROUP = 3, HEADS = KEY_HEADS * GROUP, TOKENS = 150, LAYER = 1 };
enum { BLOCKS = (TOKENS + LT_BLOCK_POSITIONS - 1) / LT_BLOCK_POSITIONS };

static lt_tensor list_of(int64_t size, const lt_tensor *items, int64_t count) {
  lt_tensor_list *list = allocate(sizeof *list + (size_t)count * sizeof(lt_list_item));
  list->count = count;
  for (int64_t i = 0; i < count; i++) {
    int64_t rows = items[i].shape[0], row_bytes = items[i].shape[1] * (int64_t)lt_dtype_size(items[i].dtype);
    list->items[i] = (lt_list_item){NULL, items[i].data, items[i].dtype, rows, row_bytes};
  }
  lt_tensor tensor = TENSOR(LT_UINT8, size);
  tensor.list = list;
  return tensor;
}

typedef struct {
  lt_slab_format format;
  int64_t window;
  lt_tensor q, k, v, bias;
} text;

static lt_tensor tokens_of(lt_tensor x, int axis, int64_t first, int64_t count) {
  x.data = (float *)x.data + first * x.strides[axis];
  x.shape[axis] = count;
  return x;
}

/* Reads the text into new blocks, so many tokens at a time. */
static lt_tensor read_in_pieces(const lt_cpu *cpu, const text *given, int64_t piece) {
  int64_t bytes = (LAYER + 1) * lt_slab_offsets_of(given->format, LT_BLOCK_POSITIONS).end;
  lt_tensor blocks[BLOCKS], out = TENSOR(LT_FLOAT32, 1, TOKENS, HEADS, given->format.width);
  for (int i = 0; i < BLOCKS; i++) blocks[i] = TENSOR(LT_UINT8, KEY_HEADS, bytes);
  lt_tensor list = list_of(KEY_HEADS, blocks, BLOCKS), all_places = TENSOR(LT_INT32, TOKENS, 2);
  for (int64_t token = 0; token < TOKENS; token++)
    memcpy((int32_t *)all_places.data + 2 * token, (int32_t[]){0, (int32_t)token + 1}, 2 * sizeof(int32_t));
  for (int64_t first = 0; first < TOKENS; first += piece) {
    int64_t count = lt_min(piece, TOKENS - first);
    lt_tensor q = tokens_of(given->q, 1, first, count), k = tokens_of(given->k, 1, first, count);
    lt_tensor v = tokens_of(given->v, 1, first, count), part = tokens_of(out, 1, first, count);
    lt_tensor places = tokens_of(all_places, 0, first, count),
              bias = tokens_of(given->bias, 3, 0, first + count);
    run_op(cpu, &lt_paged_attention_op,
           (lt_call){
               INPUTS(&q, &places, &k, &v, &places, &bias, &list), OUTPUTS(&part),
               INTEGERS(given->format.precision, given->format.width, 1, LAYER, given->window, first + count),
               REALS(0.5)});
  }
  return out;
}

static const float *row_of(const lt_tensor *x, int64_t token, int64_t head) {
  return (const float *)x->data + token * x->strides[1] + head * x->strides[2];
}

static void check_query(const text *given, const lt_tensor *out, int64_t token, int64_t head,
                        double tolerance) {
  int64_t width = given->format.width, first = given->window > 0 ? lt_max(token + 1 - given->window, 0) : 0;
  double weights[TOKENS], total = 0;
  for (int64_t key = first; key <= token; key++) {
    double score = 0;
    for (int64_t i = 0; i < width; i++)
      score += (double)row_of(&given->q, token, head)[i] * row_of(&given->k, key, head / GROUP)[i];
    total += weights[key] = exp(score * 0.5 + ((const float *)given->bias.data)[head * TOKENS + key]);
  }
  for (int64_t i = 0; i < width; i++) {
    double sum = 0;
    for (int64_t key = first; key <= token; key++)
      sum += weights[key] * row_of(&given->v, key, head / GROUP)[i];
    expect_near(row_of(out, token, head)[i], sum / total, tolerance);
  }
}

/* The blocks start as NaN, so a lane that is read past what was written shows. */
CASE(paged_attention_has_the_same_bits_however_a_text_is_cut) {
  static const double TOLERANCES[LT_CACHE_PRECISIONS] = {2e-6, 1e-3, 1.5e-2};
  static const int64_t WIDTHS[] = {3, 40}, WINDOWS[] = {0, 37}, PIECES[] = {1, 11};
  for (int precision = 0; precision < LT_CACHE_PRECISIONS; precision++)
    for (size_t i = 0; i < LT_COUNT_OF(WIDTHS); i++) {
      int64_t width = WIDTHS[i], window = WINDOWS[(i + (size_t)precision) % 2];
      describe("precision %d, width %ld, window %ld", precision, (long)width, (long)window);
      text given = {{(lt_cache_precision)precision, width, true},
                    window,
                    randomized(TENSOR(LT_FLOAT32, 1, TOKENS, HEADS, width)),
                    randomized(TENSOR(LT_FLOAT32, 1, TOKENS, KEY_HEADS, width)),
                    randomized(TENSOR(LT_FLOAT32, 1, TOKENS, KEY_HEADS, width)),
                    randomized(TENSOR(LT_FLOAT32, 1, HEADS, 1, TOKENS))};
      lt_tensor whole = read_in_pieces(cpu, &given, TOKENS);
      for (int64_t row = 0; row < (int64_t)TOKENS * HEADS; row += 5)
        check_query(&given, &whole, row / HEADS, row % HEADS, TOLERANCES[precision]);
      for (size_t j = 0; j < LT_COUNT_OF(PIECES); j++)
        expect_all_near(read_in_pieces(cpu, &given, PIECES[j]).data, whole.data, lt_tensor_count(&whole), 0);
    }
}

static double element_of(const lt_tensor *x, int64_t row, int64_t column) {
  int64_t at = row * x->shape[1] + column;
  if (x->dtype == LT_FLOAT32) return ((const float *)x->data)[at];
  return (x->dtype == LT_FLOAT16 ? lt_float16_to_float
                                 : lt_bfloat16_to_float)(((const uint16_t *)x->data)[at]);
}

CASE(each_row_takes_its_own_adapter) {
  enum { ADAPTERS = 4, ROWS = ADAPTERS + 1, INPUT = 37, OUTPUT = 50 };
  static const int64_t RANKS[ADAPTERS] = {1, 5, 8, 0};
  lt_tensor items[ADAPTERS][3], choices = TENSOR(LT_INT32, ROWS), out = TENSOR(LT_FLOAT32, ROWS, OUTPUT);
  for (int i = 0; i < ADAPTERS; i++) {
    items[i][0] = randomized(TENSOR((lt_dtype)(i % 3), RANKS[i], INPUT));
    items[i][1] = randomized(TENSOR((lt_dtype)(i % 3), RANKS[i], OUTPUT));
    items[i][2] = randomized(TENSOR(LT_FLOAT32, 1, 1));
  }
  for (int32_t row = 0; row < ROWS; row++) ((int32_t *)choices.data)[row] = row;
  lt_tensor x = randomized(TENSOR(LT_FLOAT32, ROWS, INPUT)), y = randomized(TENSOR(LT_FLOAT32, ROWS, OUTPUT));
  lt_tensor list = list_of(ADAPTERS, (const lt_tensor *)items, 3L * ADAPTERS);
  run_op(cpu, &lt_adapt_rows_op, (lt_call){INPUTS(&x, &y, &choices, &list), OUTPUTS(&out), INTEGERS(0)});
  for (int64_t row = 0; row < ROWS; row++)
    for (int64_t column = 0; column < OUTPUT; column++) {
      const lt_tensor *own = row > 0 ? items[row - 1] : NULL;
      double expected = element_of(&y, row, column);
      for (int64_t i = 0; own && i < own[0].shape[0] * INPUT; i++)
        expected += element_of(&x, row, i % INPUT) * element_of(&own[0], i / INPUT, i % INPUT) *
                    element_of(&own[1], i / INPUT, column) * element_of(&own[2], 0, 0);
      expect_near(element_of(&out, row, column), expected, 1e-5);
    }
}
