/* Packing and the linear kernels, against plain loops in double precision over lt_weight_row. */
#include "harness.h"

#include "base/half.h"
#include "kernels/linear.h"
#include "ops/product.h"

#include <math.h>

/* Rows of x, then of the weight, then the columns of both: every count of rows that has a kernel of its own,
   and the edges of panels, strips, blocks, pieces and tiles. */
static const int64_t SIZES[][3] = {{1, 1, 1},    {1, 130, 67}, {2, 65, 33}, {3, 17, 64},
                                   {4, 48, 31},  {5, 3, 801},  {6, 64, 96}, {7, 81, 2},
                                   {9, 20, 130}, {149, 5, 7},  {2, 3, 0},   {0, 3, 2}};

typedef struct {
  lt_tensor operand;
  int64_t format, rows, columns;
  float *values; /* what it stands for, by the plain decoder */
} test_weight;

static test_weight decoded(lt_tensor operand, int64_t format, int64_t rows, int64_t columns) {
  lt_weight weight;
  lt_error error;
  EXPECT(lt_as_weight(&operand, format, rows, columns, &weight, &error) == LT_OK);
  float *values = TENSOR(LT_FLOAT32, rows, columns).data;
  for (int64_t row = 0; row < rows; row++) lt_weight_row(&weight, row, values + row * columns);
  return (test_weight){operand, format, rows, columns, values};
}

static lt_tensor bytes_for(lt_format format, int64_t rows, int64_t columns) {
  return TENSOR(LT_UINT8, lt_divide_up(rows, LT_PANEL_ROWS), lt_divide_up(columns, LT_BLOCK_COLUMNS),
                lt_block_bytes(format));
}

/* A weight of any codes, or all of the code `only` if that is not negative, under scales that keep it
 * within 1. */
static test_weight made_of_codes(lt_format format, int64_t rows, int64_t columns, int only) {
  lt_tensor bytes = bytes_for(format, rows, columns);
  uint8_t *block = bytes.data;
  for (int64_t n = bytes.shape[0] * bytes.shape[1]; n > 0; n--, block += lt_block_bytes(format)) {
    for (int64_t i = 0; i < lt_value_bytes(format); i++)
      block[i] = (uint8_t)(only < 0 ? (int)(127 * random_float()) + 128 : 17 * only);
    uint16_t *scales = (uint16_t *)(block + lt_value_bytes(format));
    for (int i = 0; i < lt_formats[format].scales * LT_PANEL_ROWS; i++) {
      float scale = random_float() / (format == LT_FORMAT_INT4_UNEVEN ? 56.0F : 16.0F);
      scales[i] = format == LT_FORMAT_INT4_AFFINE ? lt_float_to_float16(scale) : lt_float_to_bfloat16(scale);
    }
  }
  return decoded(bytes, format, rows, columns);
}

static test_weight packed(const lt_cpu *cpu, lt_tensor plain, lt_format format) {
  lt_tensor bytes = bytes_for(format, plain.shape[0], plain.shape[1]);
  run_op(cpu, &lt_pack_op, (lt_call){INPUTS(&plain), OUTPUTS(&bytes), INTEGERS(format)});
  return decoded(bytes, format, plain.shape[0], plain.shape[1]);
}

static lt_tensor random_floats(int64_t rows, int64_t columns) {
  return randomized(TENSOR(LT_FLOAT32, rows, columns));
}

/* The three float dtypes, stored by rows, by columns, and with gaps. */
enum { PLAIN_KINDS = 9 };

static test_weight plain_weight(int kind, int64_t rows, int64_t columns) {
  lt_tensor plain = randomized(TENSOR((lt_dtype)(kind % 3), rows, columns * (kind < 6 ? 1 : 2)));
  plain.shape[1] = columns;
  if (kind / 3 == 1) plain.strides[0] = 1, plain.strides[1] = rows;
  if (kind / 3 == 2) plain.strides[1] = 2;
  return decoded(plain, LT_PLAIN, rows, columns);
}

static test_weight any_weight(const lt_cpu *cpu, int kind, int64_t rows, int64_t columns) {
  describe("weight of kind %d, %ld x %ld", kind, (long)rows, (long)columns);
  if (kind < PLAIN_KINDS) return plain_weight(kind, rows, columns);
  lt_format format = kind - PLAIN_KINDS;
  return lt_formats[format].read_only ? made_of_codes(format, rows, columns, -1)
                                      : packed(cpu, random_floats(rows, columns), format);
}

static float *linear(const lt_cpu *cpu, lt_tensor x, test_weight weight) {
  lt_tensor y = TENSOR(LT_FLOAT32, x.shape[0], weight.rows);
  run_op(
      cpu, &lt_linear_op,
      (lt_call){INPUTS(&x, NULL, &weight.operand, NULL), OUTPUTS(&y), INTEGERS(LT_IDENTITY, weight.format)});
  return y.data;
}

/* The 32 values that a quantized block stands for. Checks that each was rounded to the nearest step. */
static void dequantize(const lt_input_block *block, bool mixed, float values[LT_BLOCK_COLUMNS]) {
  if (mixed) lt_mix(values);
  float largest = 0;
  for (int k = 0; k < LT_BLOCK_COLUMNS; k++) {
    float rounded = block->scale * (float)block->values[k];
    EXPECT(fabsf(rounded - values[k]) <= 0.501F * block->scale);
    largest = fmaxf(largest, fabsf(values[k]));
    values[k] = mixed ? rounded / LT_BLOCK_COLUMNS : rounded;
  }
  EXPECT(block->scale <= 4 * largest / 126);
  if (mixed) lt_mix(values);
}

/* A row of x as the product sees it. */
static const float *as_seen(const lt_cpu *cpu, int64_t format, const float *x, int64_t columns) {
  if (format == LT_PLAIN) return x;
  const lt_multiplier *way = lt_multiplier_for(cpu, &(lt_weight){.format = format, .layout = LT_PACKED});
  if (!way->encode) return x;
  int64_t count = lt_divide_up(columns, LT_BLOCK_COLUMNS);
  float *seen = TENSOR(LT_FLOAT32, count, LT_BLOCK_COLUMNS).data;
  for (int64_t k = 0; k < count * LT_BLOCK_COLUMNS; k++) seen[k] = k < columns ? x[k] : 0;
  if (format == LT_FORMAT_BFLOAT16_DOT) {
    for (int64_t k = 0; k < columns; k++) seen[k] = lt_bfloat16_to_float(lt_float_to_bfloat16(x[k]));
    return seen;
  }
  lt_input_block *blocks = allocate(count * sizeof *blocks);
  way->encode(x, columns, blocks);
  for (int64_t i = 0; i < count; i++)
    dequantize(&blocks[i], format == LT_FORMAT_INT8, seen + i * LT_BLOCK_COLUMNS);
  return seen;
}

static double dot(const float *a, const float *b, int64_t b_step, int64_t count) {
  double sum = 0;
  for (int64_t k = 0; k < count; k++) sum += (double)a[k] * b[k * b_step];
  return sum;
}

static void expect_product(const lt_cpu *cpu, lt_tensor x, test_weight weight) {
  const float *y = linear(cpu, x, weight);
  /* Rounding leaves a little in the padding of a mixed block, on both sides. */
  int64_t depth = weight.columns;
  if (weight.format == LT_FORMAT_INT8)
    weight = decoded(weight.operand, weight.format, weight.rows, lt_round_up(depth, LT_BLOCK_COLUMNS));
  for (int64_t i = 0; i < x.shape[0]; i++) {
    const float *row = as_seen(cpu, weight.format, (float *)x.data + i * depth, depth);
    for (int64_t j = 0; j < weight.rows; j++)
      expect_near(y[i * weight.rows + j], dot(row, weight.values + j * weight.columns, 1, weight.columns),
                  2e-5);
  }
}

CASE(packing_keeps_each_value_within_its_formats_step) {
  /* An int8 value sums 32 rounding errors, so its bound is five standard deviations. */
  static const double steps[LT_FORMAT_COUNT] = {0,      0x1p-12, 0x1p-9,
                                                0x1p-9, 0.018,   [LT_FORMAT_INT4_UNEVEN] = 0.13};
  for (int kind = 0; kind < PLAIN_KINDS; kind++)
    for (int format = 0; format < LT_FORMAT_COUNT; format++) {
      if (lt_formats[format].read_only) continue;
      describe("kind %d to format %d", kind, format);
      test_weight plain = plain_weight(kind, 19, 70);
      bool exact = format == (int)plain.operand.dtype;
      expect_all_near(packed(cpu, plain.operand, format).values, plain.values, 19L * 70,
                      exact ? 0 : steps[format]);
    }
}

CASE(unpacking_gives_what_row_lookup_gives) {
  for (int kind = 0; kind < PLAIN_KINDS + LT_FORMAT_COUNT; kind++) {
    test_weight weight = any_weight(cpu, kind, 18, 1059);
    lt_tensor whole = TENSOR(LT_FLOAT32, weight.rows, weight.columns);
    run_op(cpu, &lt_unpack_op, (lt_call){INPUTS(&weight.operand), OUTPUTS(&whole), INTEGERS(weight.format)});
    expect_all_near(whole.data, weight.values, weight.rows * weight.columns, 0);
  }
}

CASE(linear_multiplies_by_every_kind_of_weight) {
  for (size_t i = 0; i < LT_COUNT_OF(SIZES); i++)
    for (int kind = 0; kind < PLAIN_KINDS + LT_FORMAT_COUNT; kind++)
      expect_product(cpu, random_floats(SIZES[i][0], SIZES[i][2]),
                     any_weight(cpu, kind, SIZES[i][1], SIZES[i][2]));
}

CASE(linear_transposed_multiplies_by_every_kind_of_weight) {
  for (size_t i = 0; i < LT_COUNT_OF(SIZES); i++)
    for (int kind = PLAIN_KINDS - 1; kind < PLAIN_KINDS + LT_FORMAT_COUNT; kind++) {
      int64_t rows = SIZES[i][0], width = SIZES[i][1], depth = SIZES[i][2];
      test_weight weight = any_weight(cpu, kind, depth, width);
      lt_tensor x = random_floats(rows, depth), y = TENSOR(LT_FLOAT32, rows, width);
      run_op(cpu, &lt_linear_transposed_op,
             (lt_call){INPUTS(&x, NULL, &weight.operand, NULL), OUTPUTS(&y),
                       INTEGERS(LT_IDENTITY, weight.format)});
      for (int64_t j = 0; j < rows * width; j++)
        expect_near(((float *)y.data)[j],
                    dot((float *)x.data + j / width * depth, weight.values + j % width, width, depth), 2e-5);
    }
}

CASE(integer_products_dont_saturate) {
  for (lt_format format = LT_FORMAT_INT8; format < LT_FORMAT_COUNT; format++) {
    lt_tensor x = random_floats(40, 64), plain = random_floats(16, 64);
    float *inputs = x.data, *weights = plain.data;
    for (int i = 0; i < 40 * 64; i++) /* rows of one sign: equal values, then nearly equal ones */
      inputs[i] = (i / 64 % 2 ? -1.0F : 1.0F) * (1 - (i < 128 ? 0 : 0.02F * fabsf(inputs[i])));
    for (int i = 0; i < 16 * 64; i++) weights[i] = i % 32 == 0 && i / 64 % 2 ? -1.0F : 1.0F;
    for (int64_t i = 0; format == LT_FORMAT_INT8 && i < 40 * 64;
         i += LT_BLOCK_COLUMNS) { /* what mixes into that */
      lt_mix(inputs + i);
      if (i < 16 * 64) lt_mix(weights + i);
    }
    if (!lt_formats[format].read_only) expect_product(cpu, x, packed(cpu, plain, format));
    for (int code = 0; lt_formats[format].bits == 4 && code < 16; code += 15)
      expect_product(cpu, x, made_of_codes(format, 16, 64, code));
  }
}

/* A sum is largest where the input is parallel to the weight, and both are as long as they may be. */
CASE(int8_products_of_parallel_rows_dont_overflow) {
  enum { ROWS = 4 * LT_BLOCK_COLUMNS };
  lt_tensor both = random_floats(ROWS, LT_BLOCK_COLUMNS);
  for (int64_t row = 0; row < ROWS; row++) {
    float *values = (float *)both.data + row * LT_BLOCK_COLUMNS, sign = row % 2 ? -1.0F : 1.0F;
    for (int64_t k = 0; k < LT_BLOCK_COLUMNS; k++)
      values[k] = k > row / 4 ? 0 : row % 4 < 2 ? sign * (1 + 0.01F * values[k]) : values[k];
    lt_mix(values);
    for (int64_t k = 0; k < LT_BLOCK_COLUMNS; k++) values[k] /= LT_BLOCK_COLUMNS;
  }
  expect_product(cpu, both, packed(cpu, both, LT_FORMAT_INT8));
}

CASE(a_rows_result_doesnt_depend_on_the_other_rows) {
  for (int kind = PLAIN_KINDS - 1; kind < PLAIN_KINDS + LT_FORMAT_COUNT; kind++) {
    test_weight weight = any_weight(cpu, kind, 20, 421);
    lt_tensor x = random_floats(8, 421);
    const float *all = linear(cpu, x, weight);
    for (x.shape[0] = 1; x.shape[0] < 6; x.shape[0]++)
      expect_all_near(linear(cpu, x, weight), all, x.shape[0] * 20, 0);
  }
}

CASE(what_isnt_finite_spoils_only_its_own_row_or_column) {
  static const float values[] = {NAN, INFINITY};
  for (int i = 0; i < 2 * LT_FORMAT_COUNT; i++) {
    if (lt_formats[i / 2].read_only) continue;
    describe("%f in format %d", values[i % 2], i / 2);
    lt_tensor x = random_floats(7, 40), plain = random_floats(5, 40);
    ((float *)x.data)[2 * 40 + 3] = ((float *)plain.data)[1 * 40 + 37] = values[i % 2];
    const float *y = linear(cpu, x, packed(cpu, plain, i / 2));
    for (int j = 0; j < 7 * 5; j++) EXPECT(!isfinite(y[j]) == (j / 5 == 2 || j % 5 == 1));
  }
}

CASE(quantizing_keeps_the_scale_of_zeros_and_of_tiny_and_huge_values) {
  static const float sizes[] = {0, 1e-30F, 1e30F};
  for (lt_format format = LT_FORMAT_INT8; format < LT_FORMAT_COUNT; format++)
    for (size_t i = 0; i < LT_COUNT_OF(sizes) && !lt_formats[format].read_only; i++) {
      describe("%g in format %d", sizes[i], format);
      lt_tensor ones = TENSOR(LT_FLOAT32, 1, 32), sized = TENSOR(LT_FLOAT32, 1, 32);
      for (int k = 0; k < 32; k++) ((float *)ones.data)[k] = 1, ((float *)sized.data)[k] = sizes[i];
      EXPECT(fabsf(*linear(cpu, ones, packed(cpu, sized, format)) - 32 * sizes[i]) <= sizes[i]);
      EXPECT(fabsf(*linear(cpu, sized, packed(cpu, ones, format)) - 32 * sizes[i]) <= sizes[i]);
    }
}

/* With this factor an output errs by each column's error plus half of the next column's. */
CASE(error_feedback_rounds_each_column_towards_what_makes_up_for_the_later_ones) {
  enum { ROWS = 19, COLUMNS = 300, SIDE = 320 };
  lt_tensor plain = random_floats(ROWS, COLUMNS), factor = TENSOR(LT_FLOAT32, SIDE, SIDE);
  for (int i = 0; i < SIDE * SIDE; i++)
    ((float *)factor.data)[i] = i % SIDE == i / SIDE ? 2.0F : i % SIDE == i / SIDE + 1 ? 1.0F : 0;
  lt_tensor bytes = bytes_for(LT_FORMAT_INT4_UNEVEN, ROWS, COLUMNS);
  run_op(cpu, &lt_pack_with_feedback_op, (lt_call){INPUTS(&plain, &factor), OUTPUTS(&bytes)});
  const float *values = plain.data, *rounded = decoded(bytes, LT_FORMAT_INT4_UNEVEN, ROWS, COLUMNS).values;
  const lt_weight weight = {bytes.data, LT_FORMAT_INT4_UNEVEN, LT_PACKED, ROWS, COLUMNS, 0, 0};
  for (int i = 0; i < ROWS * COLUMNS; i++) {
    const uint16_t *scales =
        (const uint16_t *)(lt_block_at(&weight, i / COLUMNS, i % COLUMNS) + lt_value_bytes(weight.format));
    float scale = lt_bfloat16_to_float(scales[i / COLUMNS % LT_PANEL_ROWS]);
    float target = values[i] + ((i + 1) % COLUMNS ? (values[i + 1] - rounded[i + 1]) / 2 : 0);
    for (int code = 0; code < 16;
         code++) /* the choice between two levels may be a little off their midpoint */
      EXPECT(fabsf(rounded[i] - target) <=
             fabsf(scale * (float)lt_uneven_levels[code] - target) + 1.3F * fabsf(scale));
  }
}

static double activate(lt_activation activation, double x) {
  switch (activation) {
  case LT_RELU: return fmax(x, 0);
  case LT_GELU: return x * erfc(-x / sqrt(2)) / 2;
  case LT_GELU_TANH: return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  case LT_SILU: return x / (1 + exp(-x));
  case LT_TANH: return tanh(x);
  default: return x;
  }
}

CASE(gated_linear_adds_biases_activates_multiplies_and_adds_the_residual) {
  enum { ROWS = 3, WIDTH = 83 };
  for (int activation = 0; activation < LT_ACTIVATION_COUNT; activation++) {
    test_weight gate = any_weight(cpu, PLAIN_KINDS + activation, WIDTH, 9),
                up = any_weight(cpu, PLAIN_KINDS + activation, WIDTH, 9);
    lt_tensor x = random_floats(ROWS, 9), residual = random_floats(ROWS, WIDTH),
              y = TENSOR(LT_FLOAT32, ROWS, WIDTH);
    lt_tensor gate_bias = random_floats(1, WIDTH), up_bias = random_floats(1, WIDTH);
    run_op(cpu, &lt_gated_linear_op,
           (lt_call){INPUTS(&x, &residual, &gate.operand, &gate_bias, &up.operand, &up_bias), OUTPUTS(&y),
                     INTEGERS(activation, gate.format, up.format)});
    const float *gates = linear(cpu, x, gate), *ups = linear(cpu, x, up);
    for (int i = 0; i < ROWS * WIDTH; i++) {
      double opened = activate(activation, gates[i] + ((float *)gate_bias.data)[i % WIDTH]);
      expect_near(((float *)y.data)[i],
                  opened * (ups[i] + ((float *)up_bias.data)[i % WIDTH]) + ((float *)residual.data)[i], 1e-5);
    }
  }
}

CASE(sibling_linears_give_what_each_gives_alone) {
  for (int kind = PLAIN_KINDS; kind < PLAIN_KINDS + LT_FORMAT_COUNT; kind++) {
    test_weight w[] = {any_weight(cpu, kind, 70, 35), any_weight(cpu, kind, 0, 35),
                       any_weight(cpu, kind, 129, 35)};
    lt_tensor x = random_floats(5, 35), y[3];
    for (int i = 0; i < 3; i++) y[i] = TENSOR(LT_FLOAT32, 5, w[i].rows);
    run_op(cpu, &lt_linear_op,
           (lt_call){INPUTS(&x, NULL, &w[0].operand, NULL, &w[1].operand, NULL, &w[2].operand, NULL),
                     OUTPUTS(&y[0], &y[1], &y[2]),
                     INTEGERS(LT_IDENTITY, w[0].format, w[1].format, w[2].format)});
    for (int i = 0; i < 3; i++) expect_all_near(y[i].data, linear(cpu, x, w[i]), 5 * w[i].rows, 0);
  }
}
