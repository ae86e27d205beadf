/* A weight matrix [rows, columns] = [outputs, inputs], plain or packed.

   A packed weight is the same on every processor. It is a list of panels of 16 rows, and a panel is a list of
   blocks of 32 columns; zeros fill the last of each. In a block the 16 rows lie side by side, so that one
   vector holds a little of each and no product needs a sum across lanes:

     float32      float[32][16]
     float16      uint16[32][16]
     bfloat16     uint16[16][16][2]  a row's two neighbouring columns share a word
     int8         uint8[8][16][4]    four columns share a word; the value is (byte - 128) * scale
     int4         uint8[4][16][4]    column c in a low nibble, c + 16 above it; (nibble - 8) * scale
     int4_uneven  likewise           lt_uneven_levels[nibble] * scale
     int4_affine  likewise           nibble * scale + minimum

   A block of integers ends with the scales of its 16 rows, in bfloat16. int4_affine, which holds the 4-bit
   types of GGUF, has them in float16, and then the 16 minima in float16.

   int8 holds each row's 32 values mixed: multiplied by the Hadamard matrix H, and divided by 32. Products mix
   their input by H too, and since H H = 32 the result is the same; but an outlier is then spread over its
   block, and rounding loses half as much. With 4 bits the same was measured to lose more.

   A block's even pairs of columns are one half of it, and its odd pairs the other. As a vector of 16
   integers, a half of an int8 or int4_uneven row is never longer than LT_HALF_LENGTH, which lets products sum
   it in 16 bits. Bytes that break this bound give wrong sums, and nothing worse.

   Saved graphs and packed models hold these layouts as they are, under these names. So none may change: a
   better layout is a new format. */
#ifndef LT_KERNELS_WEIGHTS_H
#define LT_KERNELS_WEIGHTS_H

#include "base/cpu.h"
#include "base/sizes.h"

enum { LT_PANEL_ROWS = 16, LT_BLOCK_COLUMNS = 32, LT_BLOCK_VALUES = LT_PANEL_ROWS * LT_BLOCK_COLUMNS };
enum { LT_HALF_LENGTH = 224 };

typedef enum {
  LT_FORMAT_FLOAT32,
  LT_FORMAT_FLOAT16,
  LT_FORMAT_BFLOAT16,
  LT_FORMAT_BFLOAT16_DOT, /* laid out as bfloat16, and products may round their input to bfloat16 too */
  LT_FORMAT_INT8,
  LT_FORMAT_INT4,
  LT_FORMAT_INT4_UNEVEN,
  LT_FORMAT_INT4_AFFINE,
  LT_FORMAT_COUNT
} lt_format;

typedef struct {
  const char *name;
  const char *precision; /* the `precision` of a model that it counts as */
  const char *dtype;     /* the narrowest that holds its values exactly */
  int bits;              /* of a value */
  int scales;            /* the 16-bit numbers that end a row of a block; 0 unless it holds integers */
  int zero_point;        /* the unsigned byte that stands for 0 when it is multiplied */
  bool read_only;        /* it comes from files, and `write_blocks` cannot make it */
} lt_format_info;

/* The one table of formats, which Lua reads too. It stands in the header so that a kernel that is compiled
   for one format gets constants. */
static const lt_format_info lt_formats[LT_FORMAT_COUNT] = {
    [LT_FORMAT_FLOAT32] = {"float32", "float32", "float32", 32, 0, 0, false},
    [LT_FORMAT_FLOAT16] = {"float16", "float32", "float16", 16, 0, 0, false},
    [LT_FORMAT_BFLOAT16] = {"bfloat16", "float32", "bfloat16", 16, 0, 0, false},
    [LT_FORMAT_BFLOAT16_DOT] = {"bfloat16_dot", "bfloat16", "bfloat16", 16, 0, 0, false},
    [LT_FORMAT_INT8] = {"int8", "int8", "float32", 8, 1, 128, false},
    [LT_FORMAT_INT4] = {"int4", "int4", "float32", 4, 1, 8, true},
    [LT_FORMAT_INT4_UNEVEN] = {"int4_uneven", "int4", "float32", 4, 1, 56, false},
    [LT_FORMAT_INT4_AFFINE] = {"int4_affine", "int4", "float32", 4, 2, 0, true},
};

/* Closer together near 0, where most weights are. They were fitted to SmolLM2's weights by Lloyd's algorithm,
   and scaled so that 16 of the largest are LT_HALF_LENGTH long. */
static const int8_t lt_uneven_levels[16] = {-56, -45, -36, -28, -21, -15, -10, -5,
                                            0,   5,   10,  16,  22,  29,  37,  47};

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
  return lt_formats[format].scales > 0;
}

/* The bytes of a block before its scales. */
static inline int64_t lt_value_bytes(lt_format format) {
  return LT_BLOCK_VALUES * lt_formats[format].bits / 8;
}

static inline int64_t lt_block_bytes(lt_format format) {
  return lt_value_bytes(format) + (int64_t)lt_formats[format].scales * 2 * LT_PANEL_ROWS;
}

static inline int64_t lt_panel_bytes(const lt_weight *weight) {
  return lt_divide_up(weight->columns, LT_BLOCK_COLUMNS) * lt_block_bytes(weight->format);
}

/* The block of a packed weight that holds this element. */
static inline const uint8_t *lt_block_at(const lt_weight *weight, int64_t row, int64_t column) {
  return (const uint8_t *)weight->data + row / LT_PANEL_ROWS * lt_panel_bytes(weight) +
         column / LT_BLOCK_COLUMNS * lt_block_bytes(weight->format);
}

/* Where a block of integers has the byte of this element. */
static inline int64_t lt_byte_in_block(lt_format format, int64_t row, int64_t column) {
  int64_t word = column % (lt_value_bytes(format) / LT_PANEL_ROWS) / 4;
  return (word * LT_PANEL_ROWS + row) * 4 + column % 4;
}

/* values = H values */
void lt_mix(float values[LT_BLOCK_COLUMNS]);

/* to[columns] = one row of a strided or packed weight. Plain C, and the definition of each format. */
void lt_weight_row(const lt_weight *weight, int64_t row, float *to);

/* A rectangle of a weight. It starts on the border of a panel and of a block. */
typedef struct {
  int64_t row, rows, column, columns;
} lt_region;

/* One block of one panel, to be rounded to int4_uneven with error feedback as in GPTQ. A panel's blocks go
   from the last to the first: each column's rounding error is made up for by the columns before it. */
typedef struct {
  const float *values; /* [32][16], as read_panel gives them */
  int64_t column;      /* the block's first */
  int64_t columns;     /* of the whole panel, a multiple of 32 */
  const float
      *factor;   /* [columns][columns]: upper triangular U, where U^T U is the sum of x x^T over inputs x */
  float *errors; /* [columns][16]: value less rounded value. Reads the later columns, and writes these */
} lt_feedback;

typedef struct {
  /* to[columns, rounded up to blocks][16] = the transpose of a region of one panel, filled out with zeros. */
  void (*read_panel)(const lt_weight *weight, lt_region region, float *to);
  /* Encodes what read_panel gave. */
  void (*write_blocks)(lt_format format, const float *panel, int64_t blocks, uint8_t *to);
  void (*write_with_feedback)(const lt_feedback *feedback, uint8_t *to);
  /* to[rows][stride] = a region of any size. */
  void (*unpack)(const lt_weight *weight, lt_region region, float *to, int64_t stride);
} lt_weight_kernels;

extern const lt_weight_kernels lt_weights_portable, lt_weights_avx2, lt_weights_avx512, lt_weights_neon;

const lt_weight_kernels *lt_weight_kernels_for(const lt_cpu *cpu);

#endif
