#include "text/pair_map.h"

#include <string.h>

static bool grow(lt_pair_map *map, lt_text_context *context) {
  lt_pair_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 64};
  grown.slots = lt_allocate(context->heap, grown.capacity, sizeof(lt_pair), &context->error);
  if (!grown.slots) return false;
  memset(grown.slots, LT_NONE, grown.capacity * sizeof(lt_pair));
  for (size_t i = 0; i < map->capacity; i++) {
    const lt_pair *pair = &map->slots[i];
    if (pair->left != LT_NONE) *lt_pair_map_probe(&grown, pair->left, pair->right) = *pair;
  }
  lt_free(map->slots);
  *map = grown;
  return true;
}

lt_pair *lt_pair_map_add(lt_pair_map *map, int32_t left, int32_t right, lt_text_context *context) {
  if (3 * map->count >= 2 * map->capacity && !grow(map, context)) return NULL;
  lt_pair *slot = lt_pair_map_probe(map, left, right);
  if (slot->left == LT_NONE) {
    *slot = (lt_pair){left, right, LT_NONE, LT_NONE};
    map->count++;
  }
  return slot;
}
