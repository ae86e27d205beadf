/* Products with int8 and int4 weights. x is quantized too, in blocks of 32 with a scale each, so that an
   outlier costs only its own block some precision. Within a block the sums are exact. */
#include "kernels/isa/quantize.h"

enum {
  PANELS = LT_LANES == 16 ? 4 : 1,
  HEIGHT = PANELS * LT_PANEL_ROWS,
  VECTORS = PANELS * PANEL_VECTORS,
  MAX_ROWS = LT_LANES * LT_REGISTERS >= 128 ? 4 : 1,
  /* Up to this many rows take the weights as they stream in. With one panel, more than that is slower. */
  STREAMED_ROWS = (PANELS > 1 ? 3 : 1) * MAX_ROWS - 1,
  BLOCK_WORDS = LT_BLOCK_COLUMNS / 4,
  PIECE_BLOCKS = 48 /* cache blocking along the sum: a panel of so many blocks fits L1 */
};

/* One block of each of the micro-kernel's panels, with a byte for each weight. */
typedef uvec byte_block[BLOCK_WORDS][VECTORS];
_Static_assert(PIECE_BLOCKS * sizeof(byte_block) <= LT_PRODUCT_SCRATCH * sizeof(float), "a piece fits");

/* The micro-kernel's operands: up to MAX_ROWS rows of x, against PANELS panels over their whole length. */
typedef struct {
  const uint8_t *x;
  int64_t x_stride;
  const uint8_t *panels[PANELS];
  int64_t blocks;
  float *sums;
  int64_t sums_stride;
  int64_t first, end;   /* in a sweep: the blocks of the piece */
  byte_block *unpacked; /* in a sweep of a 4-bit format: those blocks */
} pass;

typedef uvec block_sums[MAX_ROWS][VECTORS];

LT_INLINE const lt_input_block *input_block(const pass *p, int row, int64_t block) {
  return (const lt_input_block *)(p->x + row * p->x_stride) + block;
}

LT_INLINE const uint8_t *weight_block(lt_format format, const pass *p, int vector, int64_t block) {
  return p->panels[vector / PANEL_VECTORS] + block * lt_block_bytes(format);
}

LT_INLINE uvec weight_word(lt_format format, const pass *p, int vector, int64_t block, int word) {
  return load_bytes(format, weight_block(format, p, vector, block), word, vector % PANEL_VECTORS);
}

/* Adds the four columns in one word of a block. */
LT_INLINE void add_word(lt_format format, bool native, bool unpacked, int rows, const pass *p, int64_t block,
                        int word, block_sums sums) {
  uvec weights[VECTORS];
  LT_UNROLLED for (int v = 0; v < VECTORS; v++) weights[v] =
      unpacked ? p->unpacked[block - p->first][word][v] : weight_word(format, p, v, block, word);
  LT_UNROLLED for (int i = 0; i < rows; i++) {
    uvec inputs = splat_word(input_block(p, i, block)->values + 4L * word);
    LT_UNROLLED for (int v = 0; v < VECTORS; v++) sums[i][v] =
        dot_add(format, native, sums[i][v], weights[v], inputs);
  }
}

/* The registers hold a block's integer accumulators. The float sums stay in memory, since a block updates
   each only once. */
LT_INLINE void add_block(lt_format format, bool native, bool unpacked, int rows, const pass *p,
                         int64_t block) {
  block_sums sums;
  LT_UNROLLED for (int i = 0; i < rows * VECTORS; i++) sums[i / VECTORS][i % VECTORS] =
      dot_start(format, splat_word(&input_block(p, i / VECTORS, block)->offset));
  /* Words n and n + 4 go one after the other, since 4-bit formats keep them in the same bytes. */
  LT_UNROLLED for (int i = 0; i < BLOCK_WORDS; i++)
      add_word(format, native, unpacked, rows, p, block, i / 2 + i % 2 * 4, sums);
  vec scales[VECTORS];
  LT_UNROLLED for (int v = 0; v < VECTORS; v++) scales[v] =
      load_scales(format, weight_block(format, p, v, block), v % PANEL_VECTORS);
  LT_UNROLLED for (int i = 0; i < rows; i++) {
    vec scale = vec_splat(input_block(p, i, block)->scale);
    LT_UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
      float *to = p->sums + i * p->sums_stride + v * LT_LANES;
      vec total = __builtin_convertvector(dot_total(native, sums[i][v]), vec);
      vec sum = vec_fma(total, scales[v] * scale, vec_load(to));
      if (format == LT_FORMAT_INT4_AFFINE)
        sum = vec_fma(load_minima(weight_block(format, p, (int)v, block), v % PANEL_VECTORS),
                      vec_splat(input_block(p, i, block)->sum), sum);
      vec_store(to, sum);
    }
  }
}

/* Any number of rows. All take a block while it is in the first cache, so their arithmetic overlaps with the
   fetching of the next blocks. */
LT_INLINE void add_block_to_rows(lt_format format, bool native, int rows, pass p, int64_t block) {
  for (; rows >= MAX_ROWS; rows -= MAX_ROWS, p.x += MAX_ROWS * p.x_stride, p.sums += MAX_ROWS * p.sums_stride)
    add_block(format, native, false, MAX_ROWS, &p, block);
  switch (rows) {
  case 1: add_block(format, native, false, 1, &p, block); break;
  case 2: add_block(format, native, false, lt_min(2, MAX_ROWS), &p, block); break;
  case 3: add_block(format, native, false, lt_min(3, MAX_ROWS), &p, block); break;
  default: break;
  }
}

LT_INLINE void clear_sums(int rows, const pass *p) {
  for (int i = 0; i < rows; i++) memset(p->sums + i * p->sums_stride, 0, VECTORS * sizeof(vec));
}

/* The operands for the first rows of x and the tile's outputs from `j` on. Panels past the weight's end
   repeat its last one, so that the kernel needs no edge case; their results are never read. */
LT_INLINE pass pass_at(const lt_product *product, int64_t j) {
  const lt_weight *weight = product->weight;
  pass p = {.x = product->x,
            .x_stride = product->x_stride,
            .blocks = lt_divide_up(weight->columns, LT_BLOCK_COLUMNS),
            .sums = product->sums + j,
            .sums_stride = product->sums_stride,
            .unpacked = (byte_block *)product->scratch};
  for (int64_t i = 0; i < PANELS; i++)
    p.panels[i] = lt_block_at(weight, lt_min(product->first + j + i * LT_PANEL_ROWS, weight->rows - 1), 0);
  return p;
}

LT_INLINE void fetch(const uint8_t *from, int64_t bytes) {
  LT_UNROLLED for (int64_t byte = 0; byte < bytes; byte += LINE_BYTES) __builtin_prefetch(from + byte);
}

/* Decoding: with few rows each weight is used only a few times, so memory bandwidth is the limit, and the
   hardware prefetcher gets more of it from several sequential streams than from one.

   Where the micro-kernel takes one panel (AVX2, NEON), the tile's panels are split into contiguous runs,
   which are read in lockstep as those streams. A run is too short for the hardware prefetcher to lock on, so
   each is prefetched AHEAD bytes in advance, up to its end. */
LT_INLINE void stream_runs(lt_format format, bool native, int rows, const lt_product *product) {
  enum { RUNS = 4, AHEAD = 768 };
  const int64_t length = lt_round_up(product->count, LT_STRIP_ROWS) / RUNS,
                block_bytes = lt_block_bytes(format);
  for (int64_t j = 0; j < length; j += HEIGHT) {
    pass passes[RUNS];
    const uint8_t *starts[RUNS];
    for (int i = 0; i < RUNS; i++) {
      passes[i] = pass_at(product, i * length + j);
      starts[i] = passes[i].panels[0];
      clear_sums(rows, &passes[i]);
    }
    if (j == 0) fetch_side_by_side(starts, RUNS, AHEAD);
    const int64_t blocks = passes[0].blocks,
                  fetching = j + HEIGHT < length ? blocks : blocks - AHEAD / block_bytes;
    for (int64_t block = 0; block < blocks; block++)
      for (int i = 0; i < RUNS; i++) {
        pass p = passes[i];
        if (block < fetching) fetch(weight_block(format, &p, 0, block) + AHEAD, block_bytes);
        add_block(format, native, false, rows, &p, block);
      }
  }
}

/* With AVX-512 the micro-kernel's four panels are the streams. A panel ends before the hardware prefetcher
   has locked on, so each is prefetched AHEAD bytes in advance, running on into the panel that will follow it.
 */
LT_INLINE void stream_panels(lt_format format, bool native, int rows, const lt_product *product) {
  enum { AHEAD = 2048 };
  const int64_t block_bytes = lt_block_bytes(format), panel_bytes = lt_panel_bytes(product->weight);
  for (int64_t j = 0; j < product->count; j += HEIGHT) {
    pass p = pass_at(product, j);
    clear_sums(rows, &p);
    if (j == 0) fetch_side_by_side(p.panels, PANELS, AHEAD);
    for (int64_t block = 0; block < p.blocks; block++) {
      int64_t ahead = block * block_bytes + AHEAD;
      if (ahead >= panel_bytes) ahead += (PANELS - 1) * panel_bytes;
      if (ahead < panel_bytes || j + HEIGHT < product->count) {
        LT_UNROLLED for (int i = 0; i < PANELS; i++) fetch_to_second_cache(p.panels[i] + ahead, block_bytes);
      }
      add_block_to_rows(format, native, rows, p, block);
    }
  }
}

LT_INLINE void stream(lt_format format, bool native, int rows, const lt_product *product) {
  if (PANELS > 1)
    stream_panels(format, native, rows, product);
  else if (rows == 1)
    stream_runs(format, native, 1, product);
  else if (rows == 2)
    stream_runs(format, native, lt_min(2, MAX_ROWS), product);
  else
    stream_runs(format, native, lt_min(3, MAX_ROWS), product);
}

/* Prefill and batches: a piece of the panels stays in the cache while the rows of x go by, MAX_ROWS at a
   time. Meanwhile the weights after it are prefetched at an even pace, so that a small batch, which takes
   about as long to fetch as to multiply, does both at once. */
typedef struct {
  const uint8_t *next;
  int64_t bytes; /* for each block of each group of rows */
} prefetcher;

LT_INLINE void sweep_group(lt_format format, bool native, int rows, const pass *p, prefetcher *ahead) {
  if (p->first == 0) clear_sums(rows, p);
  for (int64_t block = p->first; block < p->end; block++, ahead->next += ahead->bytes) {
    int64_t byte = 0;
    do fetch_to_second_cache(ahead->next + byte, 2L * LINE_BYTES);
    while ((byte += 2L * LINE_BYTES) < ahead->bytes);
    add_block(format, native, lt_formats[format].bits == 4, rows, p, block);
  }
}

/* Widens 4-bit weights once for all the rows. A byte holds a column of word n, and one of word n + 4. */
LT_INLINE void unpack_piece(lt_format format, const pass *p) {
  for (int64_t block = p->first; block < p->end; block++) {
    LT_UNROLLED for (int i = 0; i < VECTORS * BLOCK_WORDS / 2; i++) {
      int v = i % VECTORS, word = i / VECTORS;
      uvec low = weight_word(format, p, v, block, word), high = weight_word(format, p, v, block, word + 4);
      p->unpacked[block - p->first][word][v] = low, p->unpacked[block - p->first][word + 4][v] = high;
    }
  }
}

LT_INLINE void sweep_piece(lt_format format, bool native, int64_t rows, pass p, prefetcher *ahead) {
  if (lt_formats[format].bits == 4) unpack_piece(format, &p);
  for (; rows >= MAX_ROWS; rows -= MAX_ROWS, p.x += MAX_ROWS * p.x_stride, p.sums += MAX_ROWS * p.sums_stride)
    sweep_group(format, native, MAX_ROWS, &p, ahead);
  switch (rows) {
  case 1: sweep_group(format, native, 1, &p, ahead); break;
  case 2: sweep_group(format, native, lt_min(2, MAX_ROWS), &p, ahead); break;
  case 3: sweep_group(format, native, lt_min(3, MAX_ROWS), &p, ahead); break;
  default: break;
  }
}

LT_INLINE void sweep(lt_format format, bool native, const lt_product *product) {
  const int64_t share = lt_divide_up(PANELS * lt_block_bytes(format), lt_divide_up(product->rows, MAX_ROWS));
  for (int64_t j = 0; j < product->count; j += HEIGHT) {
    pass p = pass_at(product, j);
    prefetcher ahead = {p.panels[0] + PANELS * lt_panel_bytes(product->weight), share};
    for (p.first = 0; p.first < p.blocks; p.first = p.end) {
      p.end = lt_min(p.first + PIECE_BLOCKS, p.blocks);
      sweep_piece(format, native, product->rows, p, &ahead);
    }
  }
}

LT_INLINE void multiply(lt_format format, bool native, const lt_product *product) {
  if (product->rows > STREAMED_ROWS)
    sweep(format, native, product);
  else
    stream(format, native, (int)product->rows, product);
}

/* The variants ------------------------------------------------------------------------------------------ */

#define DEFINE_WAY(name, format, native)                                                                     \
  static void multiply_##name(const lt_product *product) {                                                   \
    multiply(format, native, product);                                                                       \
  }                                                                                                          \
  static void encode_##name(const float *x, int64_t columns, void *to) {                                     \
    quantize_row(format, native, x, columns, to);                                                            \
  }
#define WAY(name)                                                                                            \
  { multiply_##name, encode_##name, sizeof(lt_input_block) }

#if LT_HAS_INT8_DOT
#define DEFINE_WAYS(name, format) DEFINE_WAY(name, format, false) DEFINE_WAY(name##_dot, format, true)
#define WAYS(name)                                                                                           \
  { WAY(name), WAY(name##_dot) }
#else
#define DEFINE_WAYS(name, format) DEFINE_WAY(name, format, false)
#define WAYS(name)                                                                                           \
  { WAY(name), WAY(name) }
#endif

DEFINE_WAYS(int8, LT_FORMAT_INT8)
DEFINE_WAYS(int4, LT_FORMAT_INT4)
DEFINE_WAYS(int4_uneven, LT_FORMAT_INT4_UNEVEN)
DEFINE_WAYS(int4_affine, LT_FORMAT_INT4_AFFINE)

const lt_integer_kernels LT_PER_ISA(lt_integers_portable, lt_integers_avx2, lt_integers_avx512,
                                    lt_integers_neon) = {{
    [LT_FORMAT_INT8] = WAYS(int8),
    [LT_FORMAT_INT4] = WAYS(int4),
    [LT_FORMAT_INT4_UNEVEN] = WAYS(int4_uneven),
    [LT_FORMAT_INT4_AFFINE] = WAYS(int4_affine),
}};
