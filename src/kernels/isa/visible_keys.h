/* Which keys a query sees, for the attention kernels. */
#ifndef LT_KERNELS_ISA_VISIBLE_KEYS_H
#define LT_KERNELS_ISA_VISIBLE_KEYS_H

#include "kernels/attention.h"
#include "kernels/isa/panel.h"

LT_INLINE float *heads_at(const lt_heads *heads, int64_t head, int64_t position) {
  return heads->data + head * heads->head + position * heads->position;
}

LT_INLINE void prefetch_row(const float *row, int64_t width) {
  enum { CACHE_LINE = 64 / sizeof(float) };
  for (int64_t at = 0; at < width; at += CACHE_LINE) __builtin_prefetch(row + at, 0, 2);
}

LT_INLINE int64_t tag_at(const lt_key_tags *tags, int64_t key) {
  int64_t at = key * tags->stride;
  if (tags->size == sizeof(int64_t)) return ((const int64_t *)tags->data)[at];
  if (tags->size == sizeof(int32_t)) return ((const int32_t *)tags->data)[at];
  return ((const uint8_t *)tags->data)[at];
}

LT_INLINE lt_span intersect(lt_span a, lt_span b) {
  return (lt_span){lt_max(a.first, b.first), lt_min(a.end, b.end)};
}

LT_INLINE bool contains(lt_span span, int64_t position) {
  return position >= span.first && position < span.end;
}

static inline lt_span segment_around(const lt_attention *attention, int64_t key) {
  const lt_key_tags *segments = &attention->segments;
  int64_t tag = tag_at(segments, key);
  lt_span run = {key, key + 1};
  while (run.first > 0 && tag_at(segments, run.first - 1) == tag) run.first--;
  while (run.end < attention->keys && tag_at(segments, run.end) == tag) run.end++;
  return run;
}

/* The keys within a query's reach, masked or not. Neither bound falls as the query rises. `segment` starts
   empty, and remembers the last one found. */
LT_INLINE lt_span keys_in_reach(const lt_attention *attention, int64_t query, lt_span *segment) {
  int64_t position = query + attention->keys - attention->queries, window = attention->window;
  lt_span reach = {0, attention->causal ? position + 1 : attention->keys};
  if (window > 0) reach = intersect(reach, (lt_span){position - window + 1, position + window});
  if (!attention->segments.data) return reach;
  if (!contains(*segment, position)) *segment = segment_around(attention, position);
  return intersect(reach, *segment);
}

/* Lists the first `capacity` keys of `remaining` that are not masked, and takes them off it. */
LT_INLINE int64_t take_keys(const lt_attention *attention, lt_span *remaining, int32_t *positions,
                            int64_t capacity) {
  int64_t count = 0, key = remaining->first;
  for (; key < remaining->end && count < capacity; key++)
    if (!attention->mask.data || tag_at(&attention->mask, key) != 0) positions[count++] = (int32_t)key;
  remaining->first = key;
  return count;
}

/* Copies the listed positions into to[count, width rounded up to whole panels]. */
static inline void gather_keys(float *to, const lt_heads *from, const int32_t *positions, int64_t count,
                               int64_t width) {
  int64_t padded = lt_round_up(width, PANEL);
  for (int64_t i = 0; i < count; i++) copy_padded(to + i * padded, heads_at(from, 0, positions[i]), width, 1);
}

#endif
