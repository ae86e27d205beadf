/* Products with float weights, and the epilogue of every linear layer. */
#include "kernels/isa/dot.h"
#include "kernels/isa/functions.h"
#include "kernels/linear.h"

enum {
  MAX_PANELS = LT_STRIP_ROWS / LT_PANEL_ROWS,
  /* The register tile of accumulators: 6 x 64 with AVX-512, 6 x 16 with AVX2 and NEON, otherwise 2 x 16. */
  MAX_ROWS = LT_LANES * LT_REGISTERS >= 128 ? 6 : 2,
  PANELS = LT_LANES == 16 ? 4 : 1,
  STREAMS_AHEAD = LT_LANES == 16,
  DEPTH = 384 /* cache blocking along the sum: one panel of so many columns fits L1, and four fit L2 */
};
_Static_assert(LT_PRODUCT_SCRATCH / LT_STRIP_ROWS >= DEPTH, "the scratch holds a strip");

/* The micro-kernel's operands: up to MAX_ROWS rows of x, against a few panels over `depth`. */
typedef struct {
  const uint8_t *x;
  int64_t x_stride;
  const uint8_t *panels[MAX_PANELS];
  int64_t depth; /* words of x */
  float *sums;
  int64_t sums_stride;
  bool resume;                      /* whether `sums` holds those of earlier columns */
  const uint8_t *ahead[MAX_PANELS]; /* weights to prefetch, `ahead_step` bytes for each two words */
  int64_t ahead_step;
} pass;

typedef vec accumulators[MAX_ROWS][MAX_PANELS * PANEL_VECTORS];

LT_INLINE void add_column(lt_format format, int rows, int panels, const pass *p, int64_t k,
                          accumulators sums) {
  bool paired = format == LT_FORMAT_BFLOAT16_DOT;
  vec weights[MAX_PANELS * PANEL_VECTORS];
  LT_UNROLLED for (int v = 0; v < panels * PANEL_VECTORS; v++) {
    weights[v] =
        load_column(paired ? LT_FORMAT_FLOAT32 : format, p->panels[v / PANEL_VECTORS], k, v % PANEL_VECTORS);
  }
  LT_UNROLLED for (int i = 0; i < rows; i++) {
    uvec x = splat_word(p->x + i * p->x_stride + 4 * k);
    LT_UNROLLED for (int v = 0; v < panels * PANEL_VECTORS; v++) {
      sums[i][v] =
          paired ? dot_bfloat16(sums[i][v], (uvec)weights[v], x) : vec_fma(weights[v], (vec)x, sums[i][v]);
    }
  }
}

/* The micro-kernel. For each two words of x, it prefetches `fetched` bytes from each of `ahead`. */
LT_INLINE void run_pass(lt_format format, int rows, int panels, int64_t fetched, const pass *p) {
  accumulators sums;
  LT_UNROLLED for (int i = 0; i < rows; i++) {
    LT_UNROLLED for (int64_t v = 0; v < panels * PANEL_VECTORS; v++) {
      sums[i][v] = p->resume ? vec_load(p->sums + i * p->sums_stride + v * LT_LANES) : vec_splat(0);
    }
  }
  for (int64_t pair = 0; pair < p->depth / 2; pair++) {
    LT_UNROLLED for (int i = 0; i < panels; i++)
        fetch_to_second_cache(p->ahead[i] + pair * p->ahead_step, fetched);
    add_column(format, rows, panels, p, 2 * pair, sums);
    add_column(format, rows, panels, p, 2 * pair + 1, sums);
  }
  if (p->depth % 2) add_column(format, rows, panels, p, p->depth / 2 * 2, sums);
  float *to = p->sums;
  int64_t stride = p->sums_stride;
  LT_UNROLLED for (int i = 0; i < rows; i++) {
    LT_UNROLLED for (int64_t v = 0; v < panels * PANEL_VECTORS; v++)
        vec_store(to + i * stride + v * LT_LANES, sums[i][v]);
  }
}

/* Points at the panels from `row` on. Those past the weight's end repeat its last one, so that the
   micro-kernel needs no edge case; their results are never read. */
LT_INLINE void aim(const uint8_t **panels, int count, const lt_weight *weight, int64_t row, int64_t column) {
  for (int64_t i = 0; i < count; i++)
    panels[i] = lt_block_at(weight, lt_min(row + i * LT_PANEL_ROWS, weight->rows - 1), column);
}

/* Decoding: with up to four rows each weight is used once, so memory bandwidth is the limit. Registers that
   the rows leave free go to more panels, since the hardware prefetcher serves several streams faster than
   one. With AVX-512 it also pays to prefetch a block ahead in software. */

/* Adds the columns of `part`, while prefetching from the start of `next` on. */
LT_INLINE void stream_part(lt_format format, int rows, int panels, const lt_product *product, lt_region part,
                           lt_region next) {
  const int64_t per_word = format == LT_FORMAT_BFLOAT16_DOT ? 2 : 1;
  const int64_t pair_bytes = 2 * per_word * lt_value_bytes(format) / LT_BLOCK_COLUMNS;
  pass p = {.x = (const uint8_t *)product->x + part.column / per_word * 4,
            .x_stride = product->x_stride,
            .depth = lt_divide_up(part.columns, per_word),
            .sums = product->sums + (part.row - product->first),
            .sums_stride = product->sums_stride,
            .resume = part.column > 0,
            .ahead_step = pair_bytes};
  aim(p.panels, panels, product->weight, part.row, part.column);
  aim(p.ahead, panels, product->weight, next.row, next.column);
  if (STREAMS_AHEAD && part.row == product->first && part.column == 0)
    fetch_side_by_side(p.panels, panels, lt_value_bytes(format));
  run_pass(format, rows, panels, STREAMS_AHEAD ? pair_bytes : 0, &p);
}

/* The last block of columns runs apart from the rest, because its prefetches must jump to the next panels. */
LT_INLINE void stream_rows(lt_format format, int rows, const lt_product *product) {
  const int room = LT_LANES == 16 ? 24 : LT_REGISTERS / 2, fit = room / (rows * PANEL_VECTORS);
  const int panels = fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
  const int64_t height = (int64_t)panels * LT_PANEL_ROWS, end = product->first + product->count;
  const int64_t columns = product->weight->columns;
  const int64_t last = STREAMS_AHEAD ? (columns - 1) / LT_BLOCK_COLUMNS * LT_BLOCK_COLUMNS : 0;
  for (int64_t row = product->first; row < end; row += height)
    for (lt_region part = {row, height, 0, 0}; part.column < columns; part.column += part.columns) {
      part.columns = (part.column < last ? last : columns) - part.column;
      lt_region next = {.row = row, .column = LT_BLOCK_COLUMNS};
      if (part.column == last) next = (lt_region){.row = row + height < end ? row + height : row};
      stream_part(format, rows, panels, product, part, next);
    }
}

LT_INLINE void stream(lt_format format, const lt_product *product) {
  switch (product->rows) {
  case 1: stream_rows(format, 1, product); break;
  case 2: stream_rows(format, 2, product); break;
  case 3: stream_rows(format, lt_min(3, MAX_ROWS), product); break;
  default: stream_rows(format, lt_min(4, MAX_ROWS), product);
  }
}

/* Prefill: a piece of the weight, at most DEPTH columns of a few panels, stays in the cache while all rows of
   x go by, and the next piece is prefetched meanwhile. */

LT_INLINE void run_rows(lt_format format, int64_t rows, const pass *p) {
  switch (rows) {
  case 1: run_pass(format, 1, PANELS, LINE_BYTES, p); break;
  case 2: run_pass(format, 2, PANELS, LINE_BYTES, p); break;
  case 3: run_pass(format, lt_min(3, MAX_ROWS), PANELS, LINE_BYTES, p); break;
  case 4: run_pass(format, lt_min(4, MAX_ROWS), PANELS, LINE_BYTES, p); break;
  case 5: run_pass(format, lt_min(5, MAX_ROWS), PANELS, LINE_BYTES, p); break;
  default: run_pass(format, MAX_ROWS, PANELS, LINE_BYTES, p);
  }
}

/* Splits the rows into groups of nearly equal size: a last group of one or two would have too few
   accumulators to hide the latency of the FMAs. */
LT_INLINE void sweep_rows(lt_format format, int64_t rows, int64_t ahead_bytes, pass *p) {
  int64_t turns = lt_divide_up(rows, MAX_ROWS), fewest = rows / turns, fuller = rows % turns;
  p->ahead_step = ahead_bytes / (turns * lt_divide_up(p->depth, 2));
  for (int64_t turn = 0; turn < turns; turn++) {
    int64_t count = fewest + (turn < fuller);
    run_rows(format, count, p);
    p->x += count * p->x_stride;
    p->sums += count * p->sums_stride;
    for (int i = 0; i < PANELS; i++) p->ahead[i] += p->depth / 2 * p->ahead_step;
  }
}

static float *widened_panel(const lt_product *product, int64_t row) {
  return product->scratch + row % LT_STRIP_ROWS * DEPTH;
}

/* Packs a strip's panels into the scratch as float32. A column-major weight goes one block of columns at a
   time through all panels, so that each of its cache lines is used up while it is loaded. */
static void widen_strip(const lt_product *product, lt_region piece) {
  const lt_weight_kernels *kernels =
      &LT_PER_ISA(lt_weights_portable, lt_weights_avx2, lt_weights_avx512, lt_weights_neon);
  int64_t end = lt_min(piece.row + LT_STRIP_ROWS, product->weight->rows);
  int64_t step = product->weight->row_stride == 1 ? LT_BLOCK_COLUMNS : piece.columns;
  for (int64_t k = 0; k < piece.columns; k += step)
    for (int64_t row = piece.row; row < end; row += LT_PANEL_ROWS) {
      lt_region part = {row, lt_min(LT_PANEL_ROWS, end - row), piece.column + k,
                        lt_min(step, piece.columns - k)};
      kernels->read_panel(product->weight, part, widened_panel(product, row) + k * LT_PANEL_ROWS);
    }
}

static void widen(const lt_product *product, lt_region piece, pass *p) {
  if (piece.row % LT_STRIP_ROWS == 0) widen_strip(product, piece);
  for (int64_t i = 0; i < PANELS; i++) {
    int64_t row = piece.row + i * LT_PANEL_ROWS;
    p->ahead[i] = p->panels[i] =
        (const uint8_t *)widened_panel(product, row < product->weight->rows ? row : 0);
  }
}

/* Sets the prefetch pointers to the tile's next piece, and returns how many bytes that has in each panel. */
static int64_t look_ahead(const lt_product *product, lt_region piece, pass *p) {
  const lt_weight *weight = product->weight;
  if (weight->layout != LT_PACKED) return 0;
  int64_t row = piece.row + piece.rows, column = piece.column;
  if (row >= product->first + product->count) row = product->first, column += piece.columns;
  if (column >= weight->columns) row = piece.row + piece.rows, column = 0;
  aim(p->ahead, PANELS, weight, row, column);
  return lt_divide_up(lt_min(piece.columns, weight->columns - column), LT_BLOCK_COLUMNS) *
         lt_block_bytes(weight->format);
}

/* `format` is what the micro-kernel reads: float32, to which other weights are widened, or pairs of bfloat16.
 */
LT_INLINE void multiply_in_pieces(lt_format format, const lt_product *product) {
  const lt_weight *weight = product->weight;
  const int64_t per_word = format == LT_FORMAT_BFLOAT16_DOT ? 2 : 1, height = (int64_t)PANELS * LT_PANEL_ROWS;
  int64_t pieces = lt_divide_up(product->stop - product->start, DEPTH * per_word);
  int64_t step = lt_round_up(lt_divide_up(product->stop - product->start, pieces), LT_BLOCK_COLUMNS);
  for (int64_t k = product->start; k < product->stop; k += step)
    for (int64_t j = 0; j < product->count; j += height) {
      lt_region piece = {product->first + j, height, k, lt_min(step, product->stop - k)};
      pass p = {.x = (const uint8_t *)product->x + k / per_word * 4,
                .x_stride = product->x_stride,
                .depth = lt_divide_up(piece.columns, per_word),
                .sums = product->sums + j,
                .sums_stride = product->sums_stride,
                .resume = k > 0};
      if (weight->layout == LT_PACKED && weight->format == format)
        aim(p.panels, PANELS, weight, piece.row, k);
      else
        widen(product, piece, &p);
      sweep_rows(format, product->rows, look_ahead(product, piece, &p), &p);
    }
}

static bool streams(const lt_product *product) {
  bool whole = product->stop - product->start == product->weight->columns;
  return whole && product->weight->layout == LT_PACKED && product->rows <= lt_min(4, MAX_ROWS);
}

static void multiply_floats(const lt_product *product) {
  if (!streams(product))
    multiply_in_pieces(LT_FORMAT_FLOAT32, product);
  else if (product->weight->format == LT_FORMAT_FLOAT32)
    stream(LT_FORMAT_FLOAT32, product);
  else if (product->weight->format == LT_FORMAT_FLOAT16)
    stream(LT_FORMAT_FLOAT16, product);
  else
    stream(LT_FORMAT_BFLOAT16, product);
}

#if LT_HAS_BFLOAT16_DOT

static void multiply_bfloat16(const lt_product *product) {
  if (streams(product))
    stream(LT_FORMAT_BFLOAT16_DOT, product);
  else
    multiply_in_pieces(LT_FORMAT_BFLOAT16_DOT, product);
}

static void encode_bfloat16(const float *x, int64_t columns, void *to) {
  typedef uint16_t halves __attribute__((vector_size(2 * LT_LANES)));
  for (int64_t k = 0; k < columns; k += LT_LANES) {
    halves rounded =
        __builtin_convertvector(round_to_bfloat16(vec_load_first(x + k, columns - k, 0)) >> 16, halves);
    memcpy((uint16_t *)to + k, &rounded, sizeof rounded);
  }
}

#endif

/* The epilogue */

LT_INLINE vec load_sum(const float *values, const float *bias, int64_t j, int64_t count) {
  vec sum = vec_load_first(values + j, count, 0);
  return bias ? sum + vec_load_first(bias + j, count, 0) : sum;
}

LT_INLINE void finish_vector(lt_activation activation, const lt_epilogue *e, int64_t j, int64_t count,
                             float *y) {
  vec value = vec_activate(activation, load_sum(e->sums, e->bias, j, count));
  if (e->factor) value *= load_sum(e->factor, e->factor_bias, j, count);
  if (e->residual) value += vec_load_first(e->residual + j, count, 0);
  vec_store_first(y + j, value, count);
}

LT_INLINE void finish_vectors(lt_activation activation, lt_epilogue epilogue, int64_t count, float *y) {
  for (int64_t j = 0; j < count; j += LT_LANES) {
    __builtin_prefetch(epilogue.later_y + j, 1);
    if (epilogue.residual) __builtin_prefetch(epilogue.later_residual + j);
    finish_vector(activation, &epilogue, j, LT_LANES, y);
  }
}

static void finish(const lt_epilogue *epilogue, int64_t count, float *y) {
  int64_t whole = count / LT_LANES * LT_LANES;
  switch (epilogue->activation) {
  case LT_IDENTITY: finish_vectors(LT_IDENTITY, *epilogue, whole, y); break;
  case LT_GELU: finish_vectors(LT_GELU, *epilogue, whole, y); break;
  case LT_GELU_TANH: finish_vectors(LT_GELU_TANH, *epilogue, whole, y); break;
  case LT_SILU: finish_vectors(LT_SILU, *epilogue, whole, y); break;
  default: finish_vectors(epilogue->activation, *epilogue, whole, y);
  }
  if (whole < count) finish_vector(epilogue->activation, epilogue, whole, count - whole, y);
}

const lt_float_kernels LT_PER_ISA(lt_floats_portable, lt_floats_avx2, lt_floats_avx512, lt_floats_neon) = {
    .floats = {multiply_floats, NULL, 0},
#if LT_HAS_BFLOAT16_DOT
    .bfloat16_dot = {multiply_bfloat16, encode_bfloat16, 2L * LT_BLOCK_COLUMNS},
#endif
    .finish = finish,
};
