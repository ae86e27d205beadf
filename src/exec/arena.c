#include "exec/arena.h"

/* Drops the buffers that died before `now` from the list, and returns the bytes of the others. */
static size_t retire(lt_slot *slots, int64_t *link, int64_t now) {
  size_t live = 0;
  while (*link >= 0) {
    lt_slot *slot = &slots[*link];
    if (slot->last < now) {
      *link = slot->next;
    } else {
      live += slot->bytes;
      link = &slot->next;
    }
  }
  return live;
}

/* Links the slot into the smallest gap that holds it, or else after all the others. */
static void insert(lt_slot *slots, int64_t *link, int64_t index) {
  lt_slot *slot = &slots[index];
  int64_t *best = NULL;
  size_t end = 0, best_gap = SIZE_MAX;
  for (; *link >= 0; link = &slots[*link].next) {
    size_t gap = slots[*link].offset - end;
    if (gap >= slot->bytes && gap < best_gap) best = link, best_gap = gap, slot->offset = end;
    end = slots[*link].offset + slots[*link].bytes;
  }
  if (!best) best = link, slot->offset = end;
  slot->next = *best;
  *best = index;
}

size_t lt_arena_place(lt_slot *slots, int64_t count, size_t *live) {
  size_t arena = 0;
  int64_t head = -1;
  *live = 0;
  for (int64_t i = 0; i < count; i++) {
    size_t now = retire(slots, &head, slots[i].first) + slots[i].bytes;
    insert(slots, &head, i);
    if (now > *live) *live = now;
    if (slots[i].offset + slots[i].bytes > arena) arena = slots[i].offset + slots[i].bytes;
  }
  return arena;
}
