/* A panel of queries against a block of keys: what tiled attention's forward and backward share.

   Scores are held transposed, as [key, PANEL], with a query in each lane. So the softmax needs no sum across
   lanes, any width works, and a masked key is simply left out of its block. */
#ifndef LT_KERNELS_ISA_QUERY_PANEL_H
#define LT_KERNELS_ISA_QUERY_PANEL_H

#include "base/random.h"
#include "kernels/isa/random.h"
#include "kernels/isa/visible_keys.h"

/* Lanes from `count` on repeat the last row, and are never stored. */
typedef struct {
  int64_t count;
  lt_span any, all; /* the keys within reach of some lane, and of every lane */
  int32_t head[PANEL], query[PANEL], first[PANEL], end[PANEL];
  uint32_t key_low[PANEL], key_high[PANEL]; /* the halves of each row's dropout key */
} query_panel;

/* Keys that are not masked, in order, copied out of their strides. */
typedef struct {
  int64_t count, stride;
  const int32_t *positions;
  const float *k, *v;
} key_block;

static void describe_panel(query_panel *panel, const lt_attention *attention, lt_span rows) {
  int64_t query = rows.first / attention->group, head = rows.first % attention->group;
  lt_span segment = {0, 0};
  panel->count = lt_min(rows.end - rows.first, PANEL);
  for (int64_t lane = 0; lane < PANEL; lane++) {
    lt_span reach = keys_in_reach(attention, query, &segment);
    panel->head[lane] = (int32_t)head;
    panel->query[lane] = (int32_t)query;
    panel->first[lane] = (int32_t)reach.first;
    panel->end[lane] = (int32_t)reach.end;
    if (attention->dropout > 0) {
      uint64_t key = lt_random_fold(attention->dropout_key, (uint64_t)(attention->first_head + head));
      key = lt_random_fold(key, (uint64_t)query);
      panel->key_low[lane] = (uint32_t)key;
      panel->key_high[lane] = (uint32_t)(key >> 32);
    }
    if (lane + 1 < panel->count && ++head == attention->group) {
      head = 0;
      query++;
    }
  }
  panel->any = (lt_span){panel->first[0], panel->end[PANEL - 1]};
  panel->all = (lt_span){panel->first[PANEL - 1], panel->end[0]};
}

/* Where each lane's row of `heads` starts. */
LT_INLINE float **locate_rows(float **rows, const query_panel *panel, const lt_heads *heads) {
  for (int64_t lane = 0; lane < panel->count; lane++)
    rows[lane] = heads_at(heads, panel->head[lane], panel->query[lane]);
  return rows;
}

/* The part of a block that lies in `reach`. */
LT_INLINE key_block narrow_block(key_block block, lt_span reach) {
  while (block.count > 0 && block.positions[block.count - 1] >= reach.end) block.count--;
  int64_t skipped = 0;
  while (skipped < block.count && block.positions[skipped] < reach.first) skipped++;
  block.count -= skipped;
  block.positions += skipped;
  block.k += skipped * block.stride;
  block.v += skipped * block.stride;
  return block;
}

/* to[key, PANEL] = keys[key, width] * columns[width, PANEL], where `keys` is the block's k or v. */
static void multiply_keys(float *to, const key_block *block, const float *keys, const float *columns,
                          int64_t width) {
  multiply_panel((panel_product){.a = keys,
                                 .a_row = block->stride,
                                 .a_step = 1,
                                 .b = columns,
                                 .b_step = PANEL,
                                 .c = to,
                                 .c_row = PANEL,
                                 .rows = block->count,
                                 .depth = width});
}

/* sums[width, PANEL] = sums * decay + keys'[width, key] * weights[key, PANEL]. `decay` may be NULL. */
static void add_weighted_keys(float *sums, const key_block *block, const float *keys, const float *weights,
                              int64_t width, const float *decay) {
  multiply_panel((panel_product){.a = keys,
                                 .a_row = 1,
                                 .a_step = block->stride,
                                 .b = weights,
                                 .b_step = PANEL,
                                 .c = sums,
                                 .c_row = PANEL,
                                 .rows = width,
                                 .depth = block->count,
                                 .accumulate = true,
                                 .decay = decay});
}

static void add_bias(float *scores, const query_panel *panel, const key_block *block, const lt_heads *bias) {
  float *rows[PANEL];
  locate_rows(rows, panel, bias);
  for (int64_t lane = 0; lane < panel->count; lane++)
    for (int64_t key = 0; key < block->count; key++)
      scores[key * PANEL + lane] += rows[lane][block->positions[key] * bias->column];
}

LT_INLINE ivec load_lanes(const void *from, int64_t part) {
  ivec lanes;
  memcpy(&lanes, (const char *)from + part * sizeof lanes, sizeof lanes);
  return lanes;
}

/* scores[key, PANEL], with -infinity where a key is out of a lane's reach. `q` is scaled, as [width, PANEL].
 */
static void score_block(float *scores, const lt_attention *attention, const query_panel *panel,
                        const float *q, const key_block *block) {
  multiply_keys(scores, block, block->k, q, attention->width);
  if (attention->bias.data) add_bias(scores, panel, block, &attention->bias);
  if (contains(panel->all, block->positions[0]) && contains(panel->all, block->positions[block->count - 1]))
    return;
  for (int64_t key = 0; key < block->count; key++) EACH_PART(part) {
      int32_t position = block->positions[key];
      float *at = scores + key * PANEL + part * LT_LANES;
      ivec hidden = (load_lanes(panel->first, part) > position) | (load_lanes(panel->end, part) <= position);
      vec_store(at, vec_select(hidden, vec_splat(-INFINITY), vec_load(at)));
    }
}

/* The lanes whose weight for the key at `position` outlives dropout. */
LT_INLINE ivec kept_lanes(const query_panel *panel, int64_t part, int32_t position, float rate) {
  uvec low = (uvec)load_lanes(panel->key_low, part), high = (uvec)load_lanes(panel->key_high, part);
  return vec_random_unit(low, high, (uvec){0} + (uint32_t)position) >= rate;
}

/* What dropout multiplies the kept weights by. */
LT_INLINE float kept_factor(const lt_attention *attention) {
  return attention->dropout < 1 ? 1 / (1 - attention->dropout) : 0;
}

#endif
