#include "kernels/weights.h"

#include "base/half.h"
#include "kernels/dispatch.h"

static float plain_element(const lt_weight *weight, int64_t index) {
  if (weight->format == LT_FORMAT_FLOAT32) return ((const float *)weight->data)[index];
  uint16_t half = ((const uint16_t *)weight->data)[index];
  return weight->format == LT_FORMAT_FLOAT16 ? lt_float16_to_float(half) : lt_bfloat16_to_float(half);
}

static float packed_element(lt_format format, const uint8_t *block, int64_t row, int64_t column) {
  const uint16_t *halves = (const uint16_t *)block;
  if (format == LT_FORMAT_FLOAT32) return ((const float *)block)[column * LT_PANEL_ROWS + row];
  if (format == LT_FORMAT_FLOAT16) return lt_float16_to_float(halves[column * LT_PANEL_ROWS + row]);
  if (!lt_format_is_integer(format))
    return lt_bfloat16_to_float(halves[(column / 2 * LT_PANEL_ROWS + row) * 2 + column % 2]);
  const uint16_t *scale = halves + lt_value_bytes(format) / 2 + row;
  int code = block[lt_byte_in_block(format, row, column)];
  if (lt_formats[format].bits == 4) code = column < 16 ? code & 15 : code >> 4;
  if (format == LT_FORMAT_INT4_AFFINE)
    return lt_float16_to_float(*scale) * (float)code + lt_float16_to_float(scale[LT_PANEL_ROWS]);
  int level = format == LT_FORMAT_INT4_UNEVEN ? lt_uneven_levels[code] : code - lt_formats[format].zero_point;
  return lt_bfloat16_to_float(*scale) * (float)level;
}

void lt_mix(float values[LT_BLOCK_COLUMNS]) {
  for (int distance = 1; distance < LT_BLOCK_COLUMNS; distance *= 2)
    for (int i = 0; i < LT_BLOCK_COLUMNS; i = (i + distance + 1) & ~distance) {
      float a = values[i], b = values[i + distance];
      values[i] = a + b, values[i + distance] = a - b;
    }
}

static void packed_row(const lt_weight *weight, int64_t row, float *to) {
  for (int64_t first = 0; first < weight->columns; first += LT_BLOCK_COLUMNS) {
    const uint8_t *block = lt_block_at(weight, row, first);
    float values[LT_BLOCK_COLUMNS];
    for (int i = 0; i < LT_BLOCK_COLUMNS; i++)
      values[i] = packed_element(weight->format, block, row % LT_PANEL_ROWS, i);
    if (weight->format == LT_FORMAT_INT8) lt_mix(values);
    memcpy(to + first, values, lt_min(LT_BLOCK_COLUMNS, weight->columns - first) * sizeof *to);
  }
}

void lt_weight_row(const lt_weight *weight, int64_t row, float *to) {
  if (weight->layout == LT_PACKED) {
    packed_row(weight, row, to);
  } else if (weight->format == LT_FORMAT_FLOAT32 && weight->column_stride == 1) {
    memcpy(to, (const float *)weight->data + row * weight->row_stride, weight->columns * sizeof *to);
  } else {
    for (int64_t i = 0; i < weight->columns; i++)
      to[i] = plain_element(weight, row * weight->row_stride + i * weight->column_stride);
  }
}

const lt_weight_kernels *lt_weight_kernels_for(const lt_cpu *cpu) {
  return LT_FOR_ISA(cpu->isa, lt_weights_portable, lt_weights_avx2, lt_weights_avx512, lt_weights_neon);
}
