/* A hash table from two numbers to two numbers. Tries and merge tables are made of it. */
#ifndef LT_TEXT_PAIR_MAP_H
#define LT_TEXT_PAIR_MAP_H

#include "text/list.h"

/* No id, no node, or no value yet. */
enum { LT_NONE = -1 };

/* The second number is kept folded into a hash, which alone picks the slot. */
typedef struct {
  int32_t first; /* LT_NONE in a free slot */
  uint32_t hash;
} lt_pair_key;

typedef struct {
  lt_pair_key key;
  int32_t value, id;
} lt_pair;

/* A zeroed map is empty. */
typedef struct {
  lt_pair *slots;
  size_t count, capacity;
} lt_pair_map;

/* For a given seed no two numbers share a hash, so keys are exact if `first` determines the seed. */
static inline uint32_t lt_pair_hash(uint32_t seed, int32_t second) {
  uint32_t bits = (seed + (uint32_t)second + 1) * 0x9e3779b1U;
  return bits ^ bits >> 15;
}

static inline lt_pair_key lt_pair_key_of(int32_t first, int32_t second) {
  return (lt_pair_key){first, lt_pair_hash(lt_pair_hash(0, first), second)};
}

/* The key's slot, or the free one where it belongs. The map must have slots. */
static inline lt_pair *lt_pair_map_probe(const lt_pair_map *map, lt_pair_key key) {
  for (size_t at = key.hash;; at++) {
    lt_pair *slot = &map->slots[at & (map->capacity - 1)];
    if ((slot->key.hash == key.hash && slot->key.first == key.first) || slot->key.first == LT_NONE)
      return slot;
  }
}

/* NULL if the key is absent. */
static inline const lt_pair *lt_pair_map_find(const lt_pair_map *map, lt_pair_key key) {
  const lt_pair *slot = map->slots ? lt_pair_map_probe(map, key) : NULL;
  return slot && slot->key.first != LT_NONE ? slot : NULL;
}

/* Makes room for that many keys in all. */
lt_status lt_pair_map_reserve(lt_pair_map *map, size_t count, lt_text_context *context);

/* Finds the key, or adds it with both values LT_NONE. There must be room for it. */
static inline lt_pair *lt_pair_map_add(lt_pair_map *map, lt_pair_key key) {
  lt_pair *slot = lt_pair_map_probe(map, key);
  if (slot->key.first == LT_NONE) {
    *slot = (lt_pair){key, LT_NONE, LT_NONE};
    map->count++;
  }
  return slot;
}

#endif
