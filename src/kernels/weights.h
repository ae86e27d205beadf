/* A weight matrix [rows, columns] = [outputs, inputs], plain or packed.

   A packed weight is the same on every processor. It is a list of panels of 16 rows, and a panel is a list of
   blocks of 32 columns; zeros fill the last of each. In a block the 16 rows lie side by side, so that one
   vector holds a little of each and no product needs a sum across lanes:

     float32   float[32][16]
     float16   uint16[32][16]
     bfloat16  uint16[16][16][2]    a row's two neighbouring columns share a word
     int8      uint8[8][16][4]      four columns share a word; the value is (byte - 128) * scale
     int4      uint8[4][16][4]      column c in a low nibble, c + 16 above it; (nibble - 8) * scale

   A block of integers ends with the scales of its 16 rows, in bfloat16.

   int8 holds each row's 32 values mixed: multiplied by the Hadamard matrix H, and divided by 32. Products mix
   their input by H too, and since H H = 32 the result is the same; but an outlier is then spread over its
   block, and rounding loses half as much. With int4 the same was measured to lose more.

   A block's even pairs of columns are one half of it, and its odd pairs the other. As a vector of 16
   integers, a half of an int8 row is never longer than LT_INT8_HALF_LENGTH, which lets products sum it in 16
   bits.

   Saved graphs hold the int8 and int4 layouts as they are, so a change to either needs a migration. */
#ifndef LT_KERNELS_WEIGHTS_H
#define LT_KERNELS_WEIGHTS_H

#include "base/cpu.h"
#include "base/sizes.h"

enum { LT_PANEL_ROWS = 16, LT_BLOCK_COLUMNS = 32, LT_BLOCK_VALUES = LT_PANEL_ROWS * LT_BLOCK_COLUMNS };
enum { LT_INT8_HALF_LENGTH = 224 };

typedef enum {
  LT_FORMAT_FLOAT32,
  LT_FORMAT_FLOAT16,
  LT_FORMAT_BFLOAT16,
  LT_FORMAT_BFLOAT16_DOT, /* laid out as bfloat16, and products may round their input to bfloat16 too */
  LT_FORMAT_INT8,
  LT_FORMAT_INT4,
  LT_FORMAT_COUNT
} lt_format;

typedef enum {
  LT_STRIDED,
  LT_PACKED,
  LT_PACKED_TRANSPOSE /* the data is that of the packed weight [columns, rows] */
} lt_layout;

typedef struct {
  const void *data;
  lt_format format; /* of a plain weight: one of the first three */
  lt_layout layout;
  int64_t rows, columns;
  int64_t row_stride, column_stride; /* of a plain weight, in elements */
} lt_weight;

static inline lt_weight lt_weight_transpose(lt_weight w) {
  lt_layout layout = w.layout == LT_STRIDED  ? LT_STRIDED
                     : w.layout == LT_PACKED ? LT_PACKED_TRANSPOSE
                                             : LT_PACKED;
  return (lt_weight){w.data, w.format, layout, w.columns, w.rows, w.column_stride, w.row_stride};
}

static inline bool lt_format_is_integer(lt_format format) {
  return format >= LT_FORMAT_INT8;
}

/* The bytes of a block before its scales. */
static inline int64_t lt_value_bytes(lt_format format) {
  static const int bits[LT_FORMAT_COUNT] = {32, 16, 16, 16, 8, 4};
  return LT_BLOCK_VALUES * bits[format] / 8;
}

static inline int64_t lt_block_bytes(lt_format format) {
  return lt_value_bytes(format) + (lt_format_is_integer(format) ? 2 * LT_PANEL_ROWS : 0);
}

static inline int64_t lt_panel_bytes(const lt_weight *weight) {
  return lt_divide_up(weight->columns, LT_BLOCK_COLUMNS) * lt_block_bytes(weight->format);
}

/* The block of a packed weight that holds this element. */
static inline const uint8_t *lt_block_at(const lt_weight *weight, int64_t row, int64_t column) {
  return (const uint8_t *)weight->data + row / LT_PANEL_ROWS * lt_panel_bytes(weight) +
         column / LT_BLOCK_COLUMNS * lt_block_bytes(weight->format);
}

/* values = H values */
void lt_mix(float values[LT_BLOCK_COLUMNS]);

/* to[columns] = one row of a strided or packed weight. Plain C, and the definition of each format. */
void lt_weight_row(const lt_weight *weight, int64_t row, float *to);

/* A rectangle of a weight. It starts on the border of a panel and of a block. */
typedef struct {
  int64_t row, rows, column, columns;
} lt_region;

typedef struct {
  /* to[columns, rounded up to blocks][16] = the transpose of a region of one panel, filled out with zeros. */
  void (*read_panel)(const lt_weight *weight, lt_region region, float *to);
  /* Encodes what read_panel gave. */
  void (*write_blocks)(lt_format format, const float *panel, int64_t blocks, uint8_t *to);
  /* to[rows][stride] = a region of any size. */
  void (*unpack)(const lt_weight *weight, lt_region region, float *to, int64_t stride);
} lt_weight_kernels;

extern const lt_weight_kernels lt_weights_portable, lt_weights_avx2, lt_weights_avx512, lt_weights_neon;

const lt_weight_kernels *lt_weight_kernels_for(const lt_cpu *cpu);

#endif
