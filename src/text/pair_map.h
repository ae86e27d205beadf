/* A hash table from two numbers to two numbers. Tries and merge tables are made of it. */
#ifndef LT_TEXT_PAIR_MAP_H
#define LT_TEXT_PAIR_MAP_H

#include "text/list.h"

/* No id, no node, or no value yet. */
enum { LT_NONE = -1 };

typedef struct {
  int32_t left, right; /* the key; `left` is LT_NONE in a free slot */
  int32_t value, id;
} lt_pair;

/* A zeroed map is empty. */
typedef struct {
  lt_pair *slots;
  size_t count, capacity;
} lt_pair_map;

/* The key's slot, or the free one where it belongs. The map must have slots. */
static inline lt_pair *lt_pair_map_probe(const lt_pair_map *map, int32_t left, int32_t right) {
  uint64_t hash = ((uint64_t)(uint32_t)left << 24 ^ (uint32_t)right) * 0x9e3779b97f4a7c15U;
  for (size_t at = (size_t)(hash >> 36);; at++) {
    lt_pair *slot = &map->slots[at & (map->capacity - 1)];
    if ((slot->left == left && slot->right == right) || slot->left == LT_NONE) return slot;
  }
}

/* NULL if the key is absent. */
static inline const lt_pair *lt_pair_map_find(const lt_pair_map *map, int32_t left, int32_t right) {
  const lt_pair *slot = map->slots ? lt_pair_map_probe(map, left, right) : NULL;
  return slot && slot->left != LT_NONE ? slot : NULL;
}

/* Finds the key, which is not negative, or adds it with both values LT_NONE. NULL for lack of memory. */
lt_pair *lt_pair_map_add(lt_pair_map *map, int32_t left, int32_t right, lt_text_context *context);

#endif
