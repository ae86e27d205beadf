/* convert(bytes) -> y: numbers as files store them, in types and byte orders that tensors lack. The integers
   are the kind ('f', 'i' or 'u', as NumPy writes it), the bytes of a number, and 1 if they are big-endian.
   Both operands are dense, and y holds floats exactly if the kind is 'f'. */
#include "base/half.h"
#include "ops/general.h"
#include "ops/strip.h"

enum { BLOCK = 256 };

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 3, 0, error));
  const lt_tensor *y = call->outputs[0];
  int64_t kind = call->integers[0], size = call->integers[1], count = lt_tensor_count(y);
  LT_REQUIRE(kind == 'f' || kind == 'i' || kind == 'u', error);
  LT_REQUIRE((size == 1 && kind != 'f') || size == 2 || size == 4 || size == 8, error);
  LT_REQUIRE(lt_is_dense(call->inputs[0], LT_UINT8, count * size) && lt_tensor_is_dense(y), error);
  call->tiles[0] = lt_divide_up(count, LT_TILE_ELEMENTS);
  return LT_OK;
}

static uint64_t read_bits(const uint8_t *bytes, int64_t size, bool big_endian) {
  uint64_t bits = 0;
  for (int64_t i = 0; i < size; i++) bits = bits << 8 | bytes[big_endian ? i : size - 1 - i];
  return bits;
}

static float to_float(uint64_t bits, int64_t size) {
  if (size == 2) return lt_float16_to_float((uint16_t)bits);
  union {
    uint64_t bits;
    double value;
  } wide = {bits};
  union {
    uint32_t bits;
    float value;
  } narrow = {(uint32_t)bits};
  return size == 8 ? (float)wide.value : narrow.value;
}

static int64_t sign_extended(uint64_t bits, int64_t size) {
  uint64_t sign = (uint64_t)1 << (8 * size - 1);
  return (int64_t)((bits ^ sign) - sign);
}

static void convert_block(const lt_call *call, int64_t first, int64_t count) {
  int64_t kind = call->integers[0], size = call->integers[1], integers[BLOCK];
  float floats[BLOCK];
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits =
        read_bits((const uint8_t *)call->inputs[0]->data + (first + i) * size, size, call->integers[2]);
    if (kind == 'u' && bits > INT64_MAX) lt_call_fault(call, "an unsigned number is too large for int64");
    if (kind == 'f')
      floats[i] = to_float(bits, size);
    else
      integers[i] = kind == 'i' ? sign_extended(bits, size) : (int64_t)bits;
  }
  lt_strip_copy(call->cpu, lt_strip_of(call->outputs[0], first, 1),
                kind == 'f' ? lt_floats(floats) : lt_integers(integers), count);
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  int64_t end = lt_min(lt_tensor_count(call->outputs[0]), (tile + 1) * LT_TILE_ELEMENTS);
  for (int64_t first = tile * LT_TILE_ELEMENTS; first < end; first += BLOCK)
    convert_block(call, first, lt_min(BLOCK, end - first));
}

const lt_op lt_convert_op = {"convert", prepare, run_tile};
