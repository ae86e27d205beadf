/* Converting between weights and float32 panels. */
#include "kernels/isa/round_weights.h"

/* Transposing ------------------------------------------------------------------------------------------- */

LT_INLINE quad zip_low(quad a, quad b) {
  return (quad){a[0], b[0], a[1], b[1]};
}

LT_INLINE quad zip_high(quad a, quad b) {
  return (quad){a[2], b[2], a[3], b[3]};
}

LT_INLINE void transpose_four(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
  quad in[4];
  LT_UNROLLED for (int i = 0; i < 4; i++) memcpy(&in[i], from + i * from_stride, sizeof(quad));
  quad a = zip_low(in[0], in[2]), b = zip_low(in[1], in[3]);
  quad c = zip_high(in[0], in[2]), d = zip_high(in[1], in[3]);
  quad out[4] = {zip_low(a, b), zip_high(a, b), zip_low(c, d), zip_high(c, d)};
  LT_UNROLLED for (int i = 0; i < 4; i++) memcpy(to + i * to_stride, &out[i], sizeof(quad));
}

/* to[columns][rows] = from[rows][columns] */
LT_INLINE void transpose(const float *from, int64_t from_stride, int64_t rows, int64_t columns, float *to,
                         int64_t to_stride) {
  int64_t even_rows = rows & ~3, even_columns = columns & ~3;
  for (int64_t i = 0; i < even_rows; i += 4)
    for (int64_t j = 0; j < even_columns; j += 4)
      transpose_four(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
  if (even_rows == rows && even_columns == columns) return;
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = i < even_rows ? even_columns : 0; j < columns; j++)
      to[j * to_stride + i] = from[i * from_stride + j];
}

/* Mixing ------------------------------------------------------------------------------------------------ */

LT_INLINE void mix_columns(const float *from, int count, int64_t step, float factor, float *to) {
  vec columns[8];
  LT_UNROLLED for (int i = 0; i < count; i++) columns[i] = vec_load(from + i * step * LT_PANEL_ROWS) * factor;
  mix_vectors(columns, count);
  LT_UNROLLED for (int i = 0; i < count; i++) vec_store(to + i * step * LT_PANEL_ROWS, columns[i]);
}

/* lt_mix of each row of a block, times `factor`. The 32 columns would not fit the registers, so it mixes
   groups of eight, and then across the four groups. */
LT_INLINE void mix_block(const float *from, float factor, float *to) {
  for (int64_t first = 0; first < LT_BLOCK_VALUES; first += 8L * LT_PANEL_ROWS)
    for (int64_t i = first; i < first + LT_PANEL_ROWS; i += LT_LANES)
      mix_columns(from + i, 8, 1, factor, to + i);
  for (int64_t i = 0; i < 8L * LT_PANEL_ROWS; i += LT_LANES) mix_columns(to + i, 4, 8, 1, to + i);
}

/* Reading ----------------------------------------------------------------------------------------------- */

/* to[count] = the elements of a plain weight from `index` on, `step` apart. */
LT_INLINE void read_run(const lt_weight *weight, int64_t index, int64_t step, int64_t count, float *to) {
  const float *floats = weight->data;
  const uint16_t *halves = weight->data;
  lt_format format = weight->format;
  int64_t i = 0;
  for (; step == 1 && i + LT_LANES <= count; i += LT_LANES)
    vec_store(to + i, format == LT_FORMAT_FLOAT32   ? vec_load(floats + index + i)
                      : format == LT_FORMAT_FLOAT16 ? vec_load_float16(halves + index + i)
                                                    : vec_load_bfloat16(halves + index + i));
  for (; i < count; i++)
    to[i] = format == LT_FORMAT_FLOAT32   ? floats[index + i * step]
            : format == LT_FORMAT_FLOAT16 ? lt_float16_to_float(halves[index + i * step])
                                          : lt_bfloat16_to_float(halves[index + i * step]);
}

static void read_plain_block(const lt_weight *weight, lt_region block, float *to) {
  int64_t down = weight->row_stride, across = weight->column_stride;
  int64_t first = block.row * down + block.column * across;
  if (block.rows * block.columns < LT_BLOCK_VALUES) memset(to, 0, LT_BLOCK_VALUES * sizeof *to);
  if (down == 1 && block.rows == LT_PANEL_ROWS && weight->format == LT_FORMAT_FLOAT32) {
    const float *from = (const float *)weight->data + first;
    for (int64_t j = 0; j < block.columns; j++, from += across) {
      __builtin_prefetch(from + LT_BLOCK_COLUMNS * across, 0, 2);
      LT_UNROLLED for (int i = 0; i < LT_PANEL_ROWS; i += LT_LANES)
          vec_store(to + j * LT_PANEL_ROWS + i, vec_load(from + i));
    }
  } else if (across != 1) {
    for (int64_t j = 0; j < block.columns; j++)
      read_run(weight, first + j * across, down, block.rows, to + j * LT_PANEL_ROWS);
  } else if (weight->format == LT_FORMAT_FLOAT32) {
    transpose((const float *)weight->data + first, down, block.rows, block.columns, to, LT_PANEL_ROWS);
  } else {
    float rows[LT_BLOCK_VALUES];
    for (int64_t i = 0; i < block.rows; i++)
      read_run(weight, first + i * down, 1, block.columns, rows + i * LT_BLOCK_COLUMNS);
    transpose(rows, LT_BLOCK_COLUMNS, block.rows, block.columns, to, LT_PANEL_ROWS);
  }
}

LT_INLINE void read_floats(lt_format format, const uint8_t *block, float *to) {
  for (int64_t pair = 0; pair < LT_BLOCK_COLUMNS / 2; pair++) {
    LT_UNROLLED for (int i = 0; i < 2 * PANEL_VECTORS; i++, to += LT_LANES) {
      vec_store(to, load_column(format, block, 2 * pair + i / PANEL_VECTORS, i % PANEL_VECTORS));
    }
  }
}

LT_INLINE void read_integers(lt_format format, const uint8_t *block, float *to) {
  for (int part = 0; part < PANEL_VECTORS; part++, to += LT_LANES) {
    vec scales = load_scales(format, block, part);
    for (int word = 0; word < LT_BLOCK_COLUMNS / 4; word++) {
      uvec bytes = load_bytes(format, block, word, part);
      LT_UNROLLED for (int64_t i = 0; i < 4; i++) {
        ivec values = (ivec)(bytes >> (int)(8 * i) & 255) - zero_point(format);
        vec scaled = scales * __builtin_convertvector(values, vec);
        if (format == LT_FORMAT_INT4_AFFINE) scaled += load_minima(block, part);
        vec_store(to + (4L * word + i) * LT_PANEL_ROWS, scaled);
      }
    }
  }
}

static void read_packed_block(lt_format format, const uint8_t *block, float *to) {
  switch (format) {
  case LT_FORMAT_FLOAT32: read_floats(LT_FORMAT_FLOAT32, block, to); break;
  case LT_FORMAT_FLOAT16: read_floats(LT_FORMAT_FLOAT16, block, to); break;
  case LT_FORMAT_INT8:
    read_integers(LT_FORMAT_INT8, block, to);
    mix_block(to, 1, to);
    break;
  case LT_FORMAT_INT4: read_integers(LT_FORMAT_INT4, block, to); break;
  case LT_FORMAT_INT4_UNEVEN: read_integers(LT_FORMAT_INT4_UNEVEN, block, to); break;
  case LT_FORMAT_INT4_AFFINE: read_integers(LT_FORMAT_INT4_AFFINE, block, to); break;
  default: read_floats(LT_FORMAT_BFLOAT16, block, to);
  }
}

/* The 16 x 32 values are half of each of two stored blocks. */
static void read_transposed_block(const lt_weight *weight, lt_region block, float *to) {
  lt_weight stored = lt_weight_transpose(*weight);
  _Alignas(64) float values[LT_BLOCK_VALUES];
  if (block.columns <= LT_PANEL_ROWS) memset(to, 0, sizeof values);
  for (int64_t j = 0; j < block.columns; j += LT_PANEL_ROWS) {
    const uint8_t *source = lt_block_at(&stored, block.column + j, block.row);
    if (block.row % LT_BLOCK_COLUMNS == 0)
      for (int64_t byte = 0; byte < lt_block_bytes(stored.format); byte += LINE_BYTES)
        __builtin_prefetch(source + 2 * lt_panel_bytes(&stored) + byte);
    read_packed_block(stored.format, source, values);
    transpose(values + block.row % LT_BLOCK_COLUMNS * LT_PANEL_ROWS, LT_PANEL_ROWS, LT_PANEL_ROWS,
              LT_PANEL_ROWS, to + j * LT_PANEL_ROWS, LT_PANEL_ROWS);
  }
}

static void read_panel(const lt_weight *weight, lt_region region, float *to) {
  for (int64_t j = 0; j < region.columns; j += LT_BLOCK_COLUMNS, to += LT_BLOCK_VALUES) {
    lt_region block = {region.row, region.rows, region.column + j,
                       lt_min(LT_BLOCK_COLUMNS, region.columns - j)};
    if (weight->layout == LT_PACKED)
      read_packed_block(weight->format, lt_block_at(weight, block.row, block.column), to);
    else if (weight->layout == LT_PACKED_TRANSPOSE)
      read_transposed_block(weight, block, to);
    else
      read_plain_block(weight, block, to);
  }
}

static void unpack(const lt_weight *weight, lt_region region, float *to, int64_t stride) {
  _Alignas(64) float values[LT_BLOCK_VALUES];
  for (int64_t i = 0; i < region.rows; i += LT_PANEL_ROWS)
    for (int64_t j = 0; j < region.columns; j += LT_BLOCK_COLUMNS) {
      lt_region block = {region.row + i, lt_min(LT_PANEL_ROWS, region.rows - i), region.column + j,
                         lt_min(LT_BLOCK_COLUMNS, region.columns - j)};
      read_panel(weight, block, values);
      transpose(values, LT_PANEL_ROWS, block.columns, block.rows, to + i * stride + j, stride);
    }
}

/* Writing ----------------------------------------------------------------------------------------------- */

static void write_bfloat16(const float *values, int part, uint8_t *block) {
  for (int64_t pair = 0; pair < LT_BLOCK_COLUMNS / 2; pair++)
    store_words(block, pair, part,
                round_to_bfloat16(column_of(values, 2 * pair)) >> 16 |
                    round_to_bfloat16(column_of(values, 2 * pair + 1)));
}

static void write_block(lt_format format, const float *values, uint8_t *block) {
  _Alignas(64) float mixed[LT_BLOCK_VALUES];
  if (format == LT_FORMAT_INT8) {
    mix_block(values, 1.0F / LT_BLOCK_COLUMNS, mixed);
    values = mixed;
  }
  if (format == LT_FORMAT_FLOAT32) {
    memcpy(block, values, LT_BLOCK_VALUES * sizeof *values);
  } else if (format == LT_FORMAT_FLOAT16) {
    for (int i = 0; i < LT_BLOCK_VALUES; i++) ((uint16_t *)block)[i] = lt_float_to_float16(values[i]);
  } else {
    for (int part = 0; part < PANEL_VECTORS; part++, values += LT_LANES)
      if (format == LT_FORMAT_INT8)
        write_int8(values, part, block);
      else if (format == LT_FORMAT_INT4_UNEVEN)
        write_uneven(values, part, block);
      else
        write_bfloat16(values, part, block);
  }
}

static void write_blocks(lt_format format, const float *panel, int64_t blocks, uint8_t *to) {
  for (int64_t i = 0; i < blocks; i++)
    write_block(format, panel + i * LT_BLOCK_VALUES, to + i * lt_block_bytes(format));
}

const lt_weight_kernels LT_PER_ISA(lt_weights_portable, lt_weights_avx2, lt_weights_avx512,
                                   lt_weights_neon) = {read_panel, write_blocks, write_with_feedback, unpack};
