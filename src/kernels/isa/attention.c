/* Tiled attention. A tile of rows meets each block of keys in turn, and keeps a running softmax. */
#include "kernels/isa/query_panel.h"
#include "kernels/isa/softmax.h"

enum { TILE_PANELS = LT_ATTENTION_TILE_ROWS / PANEL, BLOCK = LT_ATTENTION_KEY_BLOCK };

/* A tile's scratch memory. `padded` is the width in whole panels. */
typedef struct {
  int64_t padded;
  float *scores, *grad_scores;    /* [BLOCK, PANEL] */
  float *k, *v, *grad_k, *grad_v; /* [BLOCK, padded] */
  float *q, *sums, *grad_out;     /* [panel, padded, PANEL] */
  float *q_rows, *grad_out_rows;  /* [panel, PANEL, padded] */
  int32_t positions[BLOCK];
  query_panel panels[TILE_PANELS];
  int64_t panel_count;
} workspace;

static size_t scratch_bytes(int64_t width) {
  int64_t padded = lt_round_up(width, PANEL);
  return (size_t)(2 * PANEL * BLOCK + padded * (4 * BLOCK + 5 * LT_ATTENTION_TILE_ROWS)) * sizeof(float);
}

static void lay_out(workspace *work, int64_t width, float *scratch) {
  work->padded = lt_round_up(width, PANEL);
  int64_t block = BLOCK * work->padded, tile = LT_ATTENTION_TILE_ROWS * work->padded;
  work->scores = scratch;
  work->grad_scores = work->scores + BLOCK * PANEL;
  work->k = work->grad_scores + BLOCK * PANEL;
  work->v = work->k + block;
  work->q = work->v + block;
  work->sums = work->q + tile;
  work->grad_out = work->sums + tile;
  work->q_rows = work->grad_out + tile;
  work->grad_out_rows = work->q_rows + tile;
  work->grad_k = work->grad_out_rows + tile;
  work->grad_v = work->grad_k + block;
}

/* Takes as many of the rows as a tile holds, at least one, and returns the keys within their reach. */
static lt_span describe_tile(workspace *work, const lt_attention *attention, lt_span rows) {
  work->panel_count = 0;
  do {
    describe_panel(&work->panels[work->panel_count++], attention, rows);
    rows.first += PANEL;
  } while (rows.first < rows.end && work->panel_count < TILE_PANELS);
  return (lt_span){work->panels[0].any.first, work->panels[work->panel_count - 1].any.end};
}

LT_INLINE float *of_panel(const workspace *work, float *buffer, int64_t index) {
  return buffer + index * work->padded * PANEL;
}

static void clear(float *values, int64_t count) {
  memset(values, 0, (size_t)count * sizeof(float));
}

static void load_queries(workspace *work, const lt_attention *attention, int64_t index) {
  const query_panel *panel = &work->panels[index];
  float *rows[PANEL];
  rows_to_panel(of_panel(work, work->q, index), locate_rows(rows, panel, &attention->q), panel->count,
                attention->width, attention->scale);
  clear(of_panel(work, work->sums, index), attention->width * PANEL);
}

static void store_sums(workspace *work, const lt_heads *to, int64_t index, int64_t width,
                       const float *factors) {
  const query_panel *panel = &work->panels[index];
  float *rows[PANEL];
  panel_to_rows(locate_rows(rows, panel, to), of_panel(work, work->sums, index), panel->count, width,
                factors);
}

static key_block next_block(workspace *work, const lt_attention *attention, lt_span *remaining) {
  int64_t count = take_keys(attention, remaining, work->positions, BLOCK);
  gather_keys(work->k, &attention->k, work->positions, count, attention->width);
  gather_keys(work->v, &attention->v, work->positions, count, attention->width);
  return (key_block){count, work->padded, work->positions, work->k, work->v};
}

/* A head's rows lie too far apart for the processor to see them coming. So while a panel works, it asks for
   its share of the next block. */
LT_INLINE void prefetch_keys(const workspace *work, const lt_attention *attention, lt_span remaining,
                             int64_t index) {
  int64_t end = lt_min(remaining.end, remaining.first + BLOCK);
  for (int64_t key = remaining.first + index; key < end; key += work->panel_count) {
    prefetch_row(heads_at(&attention->k, 0, key), attention->width);
    prefetch_row(heads_at(&attention->v, 0, key), attention->width);
  }
}

LT_INLINE void prefetch_panel(const query_panel *panel, const lt_heads *heads, int64_t width) {
  for (int64_t lane = 0; lane < panel->count; lane++)
    prefetch_row(heads_at(heads, panel->head[lane], panel->query[lane]), width);
}

/* Forward. */

typedef struct {
  vec largest[PANEL_VECTORS], total[PANEL_VECTORS];
} running_softmax;

/* Turns scores into weights. `decay` gets what the weights of earlier blocks must now be multiplied by. */
static void weigh_scores(float *scores, int64_t keys, running_softmax *softmax, float *decay) {
  vec largest[PANEL_VECTORS], total[PANEL_VECTORS];
  EACH_PART(part) largest[part] = softmax->largest[part];
  for (int64_t key = 0; key < keys; key++)
    EACH_PART(part) largest[part] = vec_max(vec_load(scores + key * PANEL + part * LT_LANES), largest[part]);
  EACH_PART(part) total[part] = vec_splat(0);
  for (int64_t key = 0; key < keys; key++) EACH_PART(part) {
      float *at = scores + key * PANEL + part * LT_LANES;
      vec weight = vec_softmax_weight(vec_load(at), largest[part]);
      total[part] += weight;
      vec_store(at, weight);
    }
  EACH_PART(part) {
    vec factor = vec_softmax_weight(softmax->largest[part], largest[part]);
    vec_store(decay + part * LT_LANES, factor);
    softmax->total[part] = vec_fma(softmax->total[part], factor, total[part]);
    softmax->largest[part] = largest[part];
  }
}

static void drop_weights(float *weights, const query_panel *panel, const key_block *block, float rate) {
  for (int64_t key = 0; key < block->count; key++) EACH_PART(part) {
      float *at = weights + key * PANEL + part * LT_LANES;
      vec_store(at, (vec)((ivec)vec_load(at) & kept_lanes(panel, part, block->positions[key], rate)));
    }
}

static void attend_block(workspace *work, const lt_attention *attention, int64_t index, key_block block,
                         running_softmax *softmax) {
  const query_panel *panel = &work->panels[index];
  block = narrow_block(block, panel->any);
  if (block.count == 0) return;
  float decay[PANEL];
  score_block(work->scores, attention, panel, of_panel(work, work->q, index), &block);
  weigh_scores(work->scores, block.count, softmax, decay);
  if (attention->dropout > 0) drop_weights(work->scores, panel, &block, attention->dropout);
  add_weighted_keys(of_panel(work, work->sums, index), &block, block.v, work->scores, attention->width,
                    decay);
}

static void finish_panel(workspace *work, const lt_attention *attention, int64_t index,
                         const running_softmax *softmax) {
  const query_panel *panel = &work->panels[index];
  float largest[PANEL], inverse[PANEL], factors[PANEL];
  EACH_PART(part) {
    vec total = softmax->total[part], reciprocal = vec_select(total == 0, vec_splat(0), 1 / total);
    vec_store(largest + part * LT_LANES, softmax->largest[part]);
    vec_store(inverse + part * LT_LANES, reciprocal);
    vec_store(factors + part * LT_LANES, reciprocal * kept_factor(attention));
  }
  store_sums(work, &attention->out, index, attention->width, factors);
  for (int64_t lane = 0; lane < panel->count; lane++) {
    float *statistics = heads_at(&attention->statistics, panel->head[lane], panel->query[lane]);
    statistics[0] = largest[lane];
    statistics[1] = inverse[lane];
  }
}

static void start_panel(workspace *work, const lt_attention *attention, int64_t index,
                        running_softmax *softmax) {
  load_queries(work, attention, index);
  if (index + 1 < work->panel_count)
    prefetch_panel(&work->panels[index + 1], &attention->q, attention->width);
  EACH_PART(part) {
    softmax->largest[part] = vec_splat(LT_LOWEST_SCORE);
    softmax->total[part] = vec_splat(0);
  }
}

/* A panel starts with the first block and finishes with the last, so that memory and arithmetic overlap. */
static void forward(const lt_attention *attention, lt_span rows, void *scratch) {
  workspace work;
  running_softmax softmax[TILE_PANELS];
  lay_out(&work, attention->width, scratch);
  lt_span keys = describe_tile(&work, attention, rows);
  prefetch_panel(&work.panels[0], &attention->q, attention->width);
  for (bool first = true, last = false; !last; first = false) {
    key_block block = next_block(&work, attention, &keys);
    last = keys.first >= keys.end;
    for (int64_t i = 0; i < work.panel_count; i++) {
      if (first) start_panel(&work, attention, i, &softmax[i]);
      if (last) prefetch_panel(&work.panels[i], &attention->out, attention->width);
      prefetch_keys(&work, attention, keys, i);
      attend_block(&work, attention, i, block, &softmax[i]);
      if (last) finish_panel(&work, attention, i, &softmax[i]);
    }
  }
}

/* Backward. It computes each block's weights again, from the statistics that the forward left. */

typedef struct {
  float largest[PANEL], inverse[PANEL];
  float expected[PANEL]; /* grad_out . out, which is the mean gradient of a row's weights */
} finished_softmax;

static float dot(const float *a, const float *b, int64_t count) {
  vec sum = vec_splat(0);
  for (int64_t at = 0; at < count; at += LT_LANES)
    sum = vec_fma(vec_load_first(a + at, count - at, 0), vec_load_first(b + at, count - at, 0), sum);
  return vec_sum(sum);
}

static void load_gradients(workspace *work, const lt_attention *attention, int64_t index,
                           finished_softmax *softmax) {
  const query_panel *panel = &work->panels[index];
  int64_t width = attention->width;
  float *rows[PANEL];
  locate_rows(rows, panel, &attention->grad_out);
  rows_to_panel(of_panel(work, work->grad_out, index), rows, panel->count, width, 1);
  *softmax = (finished_softmax){0};
  for (int64_t lane = 0; lane < panel->count; lane++) {
    int64_t head = panel->head[lane], query = panel->query[lane], at = lane * work->padded;
    const float *statistics = heads_at(&attention->statistics, head, query);
    softmax->largest[lane] = statistics[0];
    softmax->inverse[lane] = statistics[1];
    softmax->expected[lane] = dot(rows[lane], heads_at(&attention->out, head, query), width);
    copy_padded(of_panel(work, work->grad_out_rows, index) + at, rows[lane], width, 1);
    copy_padded(of_panel(work, work->q_rows, index) + at, heads_at(&attention->q, head, query), width,
                attention->scale);
    if (attention->grad_bias.data) clear(heads_at(&attention->grad_bias, head, query), attention->keys);
  }
}

/* Turns scores into weights, after dropout, and the gradients of those into the gradients of the scores. */
static void differentiate_softmax(workspace *work, const lt_attention *attention, const query_panel *panel,
                                  const key_block *block, const finished_softmax *softmax) {
  const float rate = attention->dropout;
  const vec factor = vec_splat(kept_factor(attention));
  float *scores = work->scores, *grad_scores = work->grad_scores;
  for (int64_t key = 0; key < block->count; key++) EACH_PART(part) {
      int64_t lane = part * LT_LANES, at = key * PANEL + lane;
      vec weight = vec_softmax_weight(vec_load(scores + at), vec_load(softmax->largest + lane));
      weight *= vec_load(softmax->inverse + lane);
      vec kept = weight;
      if (rate > 0) kept *= (vec)((ivec)factor & kept_lanes(panel, part, block->positions[key], rate));
      vec_store(scores + at, kept);
      vec_store(grad_scores + at,
                kept * vec_load(grad_scores + at) - weight * vec_load(softmax->expected + lane));
    }
}

/* sums[key, padded] += weights[key, lane] * rows[lane, padded] */
static void add_weighted_rows(float *sums, const key_block *block, const float *weights, const float *rows,
                              int64_t lanes) {
  for (int64_t at = 0; at < block->stride; at += PANEL)
    multiply_panel((panel_product){.a = weights,
                                   .a_row = PANEL,
                                   .a_step = 1,
                                   .b = rows + at,
                                   .b_step = block->stride,
                                   .c = sums + at,
                                   .c_row = block->stride,
                                   .rows = block->count,
                                   .depth = lanes,
                                   .accumulate = true});
}

static void store_bias_gradient(const lt_heads *to, const query_panel *panel, const key_block *block,
                                const float *grad_scores) {
  float *rows[PANEL];
  locate_rows(rows, panel, to);
  for (int64_t lane = 0; lane < panel->count; lane++)
    for (int64_t key = 0; key < block->count; key++)
      rows[lane][block->positions[key]] = grad_scores[key * PANEL + lane];
}

static void differentiate_block(workspace *work, const lt_attention *attention, int64_t index,
                                key_block block, const finished_softmax *softmax) {
  const query_panel *panel = &work->panels[index];
  block = narrow_block(block, panel->any);
  if (block.count == 0) return;
  score_block(work->scores, attention, panel, of_panel(work, work->q, index), &block);
  multiply_keys(work->grad_scores, &block, block.v, of_panel(work, work->grad_out, index), attention->width);
  differentiate_softmax(work, attention, panel, &block, softmax);
  if (attention->grad_q.data)
    add_weighted_keys(of_panel(work, work->sums, index), &block, block.k, work->grad_scores, attention->width,
                      NULL);
  if (attention->grad_bias.data) store_bias_gradient(&attention->grad_bias, panel, &block, work->grad_scores);
  if (!attention->grad_k.data) return;
  int64_t skipped = block.k - work->k;
  add_weighted_rows(work->grad_k + skipped, &block, work->grad_scores, of_panel(work, work->q_rows, index),
                    panel->count);
  add_weighted_rows(work->grad_v + skipped, &block, work->scores, of_panel(work, work->grad_out_rows, index),
                    panel->count);
}

/* Adds a block's sums to their keys' rows, and clears them for the next block. */
static void flush_keys(const lt_heads *to, float *sums, const key_block *block, int64_t width) {
  for (int64_t key = 0; key < block->count; key++) {
    float *row = heads_at(to, 0, block->positions[key]);
    const float *sum = sums + key * block->stride;
    for (int64_t at = 0; at < width; at += LT_LANES)
      vec_store_first(row + at, vec_load_first(row + at, width - at, 0) + vec_load(sum + at), width - at);
  }
  clear(sums, block->count * block->stride);
}

static void backward_tile(workspace *work, const lt_attention *attention, lt_span rows, lt_span keys) {
  keys = intersect(keys, describe_tile(work, attention, rows));
  if (keys.first >= keys.end && !attention->grad_q.data) return;
  finished_softmax softmax[TILE_PANELS];
  for (int64_t i = 0; i < work->panel_count; i++) {
    load_queries(work, attention, i);
    load_gradients(work, attention, i, &softmax[i]);
  }
  while (keys.first < keys.end) {
    key_block block = next_block(work, attention, &keys);
    for (int64_t i = 0; i < work->panel_count; i++)
      differentiate_block(work, attention, i, block, &softmax[i]);
    if (!attention->grad_k.data) continue;
    flush_keys(&attention->grad_k, work->grad_k, &block, attention->width);
    flush_keys(&attention->grad_v, work->grad_v, &block, attention->width);
  }
  if (!attention->grad_q.data) return;
  float scales[PANEL];
  EACH_PART(part) vec_store(scales + part * LT_LANES, vec_splat(attention->scale));
  for (int64_t i = 0; i < work->panel_count; i++)
    store_sums(work, &attention->grad_q, i, attention->width, scales);
}

static void backward(const lt_attention *attention, lt_span rows, lt_span keys, void *scratch) {
  workspace work;
  lay_out(&work, attention->width, scratch);
  if (attention->grad_k.data) {
    clear(work.grad_k, BLOCK * work.padded);
    clear(work.grad_v, BLOCK * work.padded);
    for (int64_t key = keys.first; key < keys.end; key++) {
      clear(heads_at(&attention->grad_k, 0, key), attention->width);
      clear(heads_at(&attention->grad_v, 0, key), attention->width);
    }
  }
  for (; rows.first < rows.end; rows.first += LT_ATTENTION_TILE_ROWS)
    backward_tile(&work, attention, rows, keys);
}

const lt_attention_kernels LT_PER_ISA(lt_attention_portable, lt_attention_avx2, lt_attention_avx512,
                                      lt_attention_neon) = {scratch_bytes, forward, backward};
