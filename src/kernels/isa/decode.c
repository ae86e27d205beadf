/* Attention for a few rows, where reading the keys is the cost. Lanes run along the width. */
#include "kernels/isa/softmax.h"
#include "kernels/isa/visible_keys.h"

#define CHUNK ((int64_t)LT_DECODE_KEYS)

/* A part has a line for each row: its weighted sum of the values in whole panels, and then one more panel
   that starts with these. */
enum { LARGEST, TOTAL };

static int64_t line_length(int64_t width) {
  return lt_round_up(width, PANEL) + PANEL;
}

static size_t part_bytes(int64_t rows, int64_t width) {
  return (size_t)(rows * line_length(width)) * sizeof(float);
}

static size_t scratch_bytes(int64_t width) {
  return (size_t)((LT_DECODE_ROWS + 2 * CHUNK) * lt_round_up(width, PANEL)) * sizeof(float);
}

/* A chunk's keys that are not masked. Each row of k and v can be read in whole panels. */
typedef struct {
  int64_t count, padded;
  int32_t positions[CHUNK];
  lt_heads k, v;
} key_chunk;

/* Leaves the keys where they are, unless a mask makes gaps among them or their width is odd. */
static void locate_keys(key_chunk *chunk, const lt_attention *attention, float *scratch) {
  int64_t first = chunk->positions[0];
  if (chunk->padded == attention->width && chunk->positions[chunk->count - 1] == first + chunk->count - 1) {
    chunk->k = (lt_heads){.data = heads_at(&attention->k, 0, first), .position = attention->k.position};
    chunk->v = (lt_heads){.data = heads_at(&attention->v, 0, first), .position = attention->v.position};
    return;
  }
  chunk->k = (lt_heads){.data = scratch, .position = chunk->padded};
  chunk->v = (lt_heads){.data = scratch + CHUNK * chunk->padded, .position = chunk->padded};
  gather_keys(chunk->k.data, &attention->k, chunk->positions, chunk->count, attention->width);
  gather_keys(chunk->v.data, &attention->v, chunk->positions, chunk->count, attention->width);
}

LT_INLINE quad fold_to_quad(vec v) {
  quad parts[LT_LANES / 4];
  memcpy(parts, &v, sizeof v);
  LT_UNROLLED
  for (int i = 1; i < LT_LANES / 4; i++) parts[0] += parts[i];
  return parts[0];
}

/* The products of one query with four keys. */
LT_INLINE quad dot_four(const float *q, const float *const keys[4], int64_t padded) {
  vec sums[4] = {0};
  for (int64_t at = 0; at < padded; at += PANEL) EACH_PART(part) {
      vec query = vec_load(q + at + part * LT_LANES);
      LT_UNROLLED
      for (int i = 0; i < 4; i++) sums[i] = vec_fma(query, vec_load(keys[i] + at + part * LT_LANES), sums[i]);
    }
  quad folded[4] = {fold_to_quad(sums[0]), fold_to_quad(sums[1]), fold_to_quad(sums[2]),
                    fold_to_quad(sums[3])};
  quad_transpose(folded);
  return (folded[0] + folded[1]) + (folded[2] + folded[3]);
}

/* scores[row, CHUNK] = q[row, padded] * k'. Meanwhile the values are on their way from memory. */
static void score_chunk(float *scores, const float *q, int64_t rows, const key_chunk *chunk) {
  for (int64_t first = 0; first < chunk->count; first += 4) {
    const float *keys[4];
    LT_UNROLLED
    for (int i = 0; i < 4; i++) {
      int64_t key = lt_min(first + i, chunk->count - 1);
      keys[i] = heads_at(&chunk->k, 0, key);
      prefetch_row(heads_at(&chunk->v, 0, key), chunk->padded);
    }
    for (int64_t row = 0; row < rows; row++)
      quad_store(scores + row * CHUNK + first, dot_four(q + row * chunk->padded, keys, chunk->padded));
  }
}

/* Adds the bias to a row's scores, and hides the keys out of its reach and the rest of the last vector. */
static void adjust_scores(float *scores, const lt_attention *attention, int64_t row, const key_chunk *chunk) {
  int64_t query = row / attention->group;
  if (attention->bias.data) {
    const float *bias = heads_at(&attention->bias, row % attention->group, query);
    for (int64_t key = 0; key < chunk->count; key++)
      scores[key] += bias[chunk->positions[key] * attention->bias.column];
  }
  lt_span reach = keys_in_reach(attention, query, &(lt_span){0, 0});
  for (int64_t key = 0; key < chunk->count && chunk->positions[key] < reach.first; key++)
    scores[key] = -INFINITY;
  for (int64_t key = lt_round_up(chunk->count, LT_LANES) - 1;
       key >= 0 && (key >= chunk->count || chunk->positions[key] >= reach.end); key--)
    scores[key] = -INFINITY;
}

static void weigh_scores(float *scores, int64_t count, float *summary) {
  vec largest = vec_splat(LT_LOWEST_SCORE), total = vec_splat(0);
  for (int64_t at = 0; at < count; at += LT_LANES) largest = vec_max(vec_load(scores + at), largest);
  largest = vec_splat(vec_largest(largest));
  for (int64_t at = 0; at < count; at += LT_LANES) {
    vec weight = vec_softmax_weight(vec_load(scores + at), largest);
    total += weight;
    vec_store(scores + at, weight);
  }
  summary[LARGEST] = largest[0];
  summary[TOTAL] = vec_sum(total);
}

static void attend(const lt_attention *attention, int64_t index, void *part, void *scratch) {
  int64_t group = attention->group, rows = attention->queries * group, width = attention->width;
  int64_t padded = lt_round_up(width, PANEL), line = line_length(width);
  float *sums = part, *q = scratch, scores[LT_DECODE_ROWS * CHUNK];
  lt_span segment = {0, 0}, keys = {index * CHUNK, lt_min((index + 1) * CHUNK, attention->keys)};
  keys.first = lt_max(keys.first, keys_in_reach(attention, 0, &segment).first);
  key_chunk chunk;
  chunk.padded = padded;
  chunk.count = take_keys(attention, &keys, chunk.positions, CHUNK);
  if (chunk.count == 0) {
    memset(part, 0, part_bytes(rows, width));
    for (int64_t row = 0; row < rows; row++) sums[row * line + padded + LARGEST] = LT_LOWEST_SCORE;
    return;
  }
  locate_keys(&chunk, attention, q + LT_DECODE_ROWS * padded);
  for (int64_t row = 0; row < rows; row++)
    copy_padded(q + row * padded, heads_at(&attention->q, row % group, row / group), width, attention->scale);
  score_chunk(scores, q, rows, &chunk);
  for (int64_t row = 0; row < rows; row++) {
    adjust_scores(scores + row * CHUNK, attention, row, &chunk);
    weigh_scores(scores + row * CHUNK, chunk.count, sums + row * line + padded);
  }
  for (int64_t at = 0; at < padded; at += PANEL)
    multiply_panel((panel_product){.a = scores,
                                   .a_row = CHUNK,
                                   .a_step = 1,
                                   .b = chunk.v.data + at,
                                   .b_step = chunk.v.position,
                                   .c = sums + at,
                                   .c_row = line,
                                   .rows = rows,
                                   .depth = chunk.count});
}

/* `lines` is the row's line in the first part, and the parts lie `step` apart. */
static void merge_row(const lt_attention *attention, int64_t row, const float *lines, int64_t step,
                      int64_t chunks) {
  int64_t head = row % attention->group, query = row / attention->group, width = attention->width;
  const float *summaries = lines + lt_round_up(width, PANEL);
  float largest = LT_LOWEST_SCORE, total = 0, *out = heads_at(&attention->out, head, query);
  for (int64_t i = 0; i < chunks; i++)
    if (summaries[i * step + LARGEST] > largest) largest = summaries[i * step + LARGEST];
  memset(out, 0, (size_t)width * sizeof(float));
  for (int64_t i = 0; i < chunks; i++) {
    vec factor = vec_softmax_weight(vec_splat(summaries[i * step + LARGEST]), vec_splat(largest));
    total += factor[0] * summaries[i * step + TOTAL];
    for (int64_t at = 0; at < width; at += LT_LANES) {
      vec sum = vec_fma(factor, vec_load(lines + i * step + at), vec_load_first(out + at, width - at, 0));
      vec_store_first(out + at, sum, width - at);
    }
  }
  float inverse = total == 0 ? 0 : 1 / total;
  for (int64_t at = 0; at < width; at += LT_LANES)
    vec_store_first(out + at, vec_load_first(out + at, width - at, 0) * inverse, width - at);
  float *statistics = heads_at(&attention->statistics, head, query);
  statistics[0] = largest;
  statistics[1] = inverse;
}

static void merge(const lt_attention *attention, const void *parts, int64_t chunks) {
  int64_t rows = attention->queries * attention->group, line = line_length(attention->width);
  for (int64_t row = 0; row < rows; row++)
    merge_row(attention, row, (const float *)parts + row * line, rows * line, chunks);
}

const lt_decode_kernels LT_PER_ISA(lt_decode_portable, lt_decode_avx2, lt_decode_avx512,
                                   lt_decode_neon) = {scratch_bytes, part_bytes, attend, merge};
