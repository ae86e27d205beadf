#include "text/pair_map.h"

#include <string.h>

lt_status lt_pair_map_reserve(lt_pair_map *map, size_t count, lt_text_context *context) {
  if (3 * count <= 2 * map->capacity) return LT_OK;
  lt_pair_map grown = {.count = map->count, .capacity = 64};
  while (3 * count > 2 * grown.capacity) grown.capacity *= 2;
  grown.slots = lt_allocate(context->heap, grown.capacity, sizeof(lt_pair), &context->error);
  if (!grown.slots) return LT_NO_MEMORY;
  memset(grown.slots, LT_NONE, grown.capacity * sizeof(lt_pair));
  for (size_t i = 0; i < map->capacity; i++) {
    const lt_pair *pair = &map->slots[i];
    if (pair->key.first != LT_NONE) *lt_pair_map_probe(&grown, pair->key) = *pair;
  }
  lt_free(map->slots);
  *map = grown;
  return LT_OK;
}
