#include "base/heap.h"

#include "os/os.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE_BLOCK = 1 << 17, MOST_SPARE_BYTES = 64 << 20 };

/* Stands LT_ALIGNMENT bytes before each block. */
typedef struct {
  lt_heap *heap;
  size_t bytes;
  void *origin; /* for free */
  lt_huge_pages new_pages;
} header;

static header *header_of(void *block) {
  return (header *)((char *)block - LT_ALIGNMENT);
}

lt_heap *lt_heap_new(void) {
  lt_heap *heap = calloc(1, sizeof *heap);
  if (!heap) return NULL;
  heap->references = 1;
  heap->limit = SIZE_MAX;
  return heap;
}

static header *remove_spare(lt_heap *heap, size_t index) {
  header *spare = heap->spares[index];
  heap->spares[index] = heap->spares[--heap->spare_count];
  heap->spare_bytes -= spare->bytes;
  return spare;
}

/* A spare block of exactly that size. If there is none, as many bytes of others are freed, so that spares
   never raise the peak. A thread that finds them locked does without. */
static header *take_spare(lt_heap *heap, size_t bytes) {
  if (atomic_exchange(&heap->spares_locked, true)) return NULL;
  header *found = NULL;
  for (size_t i = heap->spare_count; !found && i-- > 0;)
    if (((header *)heap->spares[i])->bytes == bytes) found = remove_spare(heap, i);
  for (size_t freed = 0; !found && freed < bytes && heap->spare_count > 0;) {
    header *spare = remove_spare(heap, 0);
    freed += spare->bytes;
    free(spare->origin);
  }
  heap->spares_locked = false;
  return found;
}

static bool keep_spare(lt_heap *heap, header *block) {
  if (!heap->recycling || block->bytes < LARGE_BLOCK || atomic_exchange(&heap->spares_locked, true))
    return false;
  bool kept = heap->spare_count < LT_MOST_SPARES && heap->spare_bytes + block->bytes <= MOST_SPARE_BYTES;
  if (kept) heap->spares[heap->spare_count++] = block, heap->spare_bytes += block->bytes;
  heap->spares_locked = false;
  return kept;
}

void lt_heap_drop_spares(lt_heap *heap) {
  take_spare(heap, SIZE_MAX);
}

void lt_heap_release(lt_heap *heap) {
  if (!heap || atomic_fetch_sub(&heap->references, 1) > 1) return;
  lt_heap_drop_spares(heap);
  free(heap);
}

static lt_status out_of_memory(lt_error *error, size_t bytes) {
  return lt_fail(error, LT_NO_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
}

lt_status lt_heap_charge(lt_heap *heap, size_t bytes, lt_error *error) {
  if (heap->failure_planned > 0 && atomic_fetch_sub(&heap->failure_planned, 1) == 1)
    return out_of_memory(error, bytes);
  size_t used = heap->used, limit = heap->limit;
  do {
    if (bytes > limit || used > limit - bytes)
      return lt_fail(error, LT_NO_MEMORY,
                     "out of memory: %zu bytes more than the %zu in use would pass the limit of %zu", bytes,
                     used, limit);
  } while (!atomic_compare_exchange_weak(&heap->used, &used, used + bytes));
  size_t peak = heap->peak;
  while (peak < used + bytes && !atomic_compare_exchange_weak(&heap->peak, &peak, used + bytes)) {
  }
  atomic_fetch_add(&heap->references, 1);
  return LT_OK;
}

void lt_heap_refund(lt_heap *heap, size_t bytes) {
  atomic_fetch_sub(&heap->used, bytes);
  lt_heap_release(heap);
}

/* Only whole huge pages inside the block are asked for, so that resident memory stays within it. */
static lt_huge_pages prefer_huge_pages(char *block, size_t bytes) {
  size_t skipped = -(uintptr_t)block % LT_HUGE_PAGE;
  if (bytes < skipped + LT_HUGE_PAGE) return (lt_huge_pages){0};
  lt_huge_pages pages = {block + skipped, (bytes - skipped) / LT_HUGE_PAGE};
  lt_os_prefer_huge_pages(pages.first, pages.count * LT_HUGE_PAGE);
  return pages;
}

/* Room for a header and the bytes, once it is aligned. glibc's own aligned allocation is several times
   slower, and never fits in the hole that one of its own size has left. The sanitizer's gives a block with no
   spare bytes, so that it sees every overrun. */
static void *take_room(size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
  void *room = NULL;
  return posix_memalign(&room, LT_ALIGNMENT, LT_ALIGNMENT + bytes) == 0 ? room : NULL;
#else
  return malloc(LT_ALIGNMENT + bytes + LT_ALIGNMENT);
#endif
}

void *lt_allocate(lt_heap *heap, size_t count, size_t size, lt_error *error) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)1 << (sizeof bytes > 4 ? 40 : 31)) {
    lt_fail(error, LT_NO_MEMORY, "out of memory: cannot allocate %zu items of %zu bytes", count, size);
    return NULL;
  }
  if (lt_heap_charge(heap, bytes, error) != LT_OK) return NULL;
  header *spare = bytes >= LARGE_BLOCK ? take_spare(heap, bytes) : NULL;
  if (spare) return (char *)spare + LT_ALIGNMENT;
  char *origin = take_room(bytes);
  if (!origin) {
    lt_heap_refund(heap, bytes);
    out_of_memory(error, bytes);
    return NULL;
  }
  char *start = origin + -(uintptr_t)origin % LT_ALIGNMENT;
  *(header *)start = (header){heap, bytes, origin, prefer_huge_pages(start + LT_ALIGNMENT, bytes)};
  return start + LT_ALIGNMENT;
}

void *lt_allocate_zeroed(lt_heap *heap, size_t count, size_t size, lt_error *error) {
  void *block = lt_allocate(heap, count, size, error);
  return block ? memset(block, 0, count * size) : NULL;
}

void *lt_reallocate(lt_heap *heap, void *block, size_t count, size_t size, lt_error *error) {
  void *moved = lt_allocate(heap, count, size, error);
  if (!moved || !block) return moved;
  size_t old_bytes = header_of(block)->bytes;
  memcpy(moved, block, old_bytes < count * size ? old_bytes : count * size);
  lt_free(block);
  return moved;
}

lt_huge_pages lt_take_new_pages(void *block) {
  lt_huge_pages *noted = &header_of(block)->new_pages, pages = *noted;
  if (pages.count > 0) noted->count = 0;
  return pages;
}

void lt_free(void *block) {
  if (!block) return;
  header *start = header_of(block);
  header freed = *start;
  if (!keep_spare(freed.heap, start)) free(freed.origin);
  lt_heap_refund(freed.heap, freed.bytes);
}
