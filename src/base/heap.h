/* The counted allocator. A heap lives until its owner has released it and its last block is freed, so
   finalizers may run in any order. Any thread may allocate and free. */
#ifndef LT_BASE_HEAP_H
#define LT_BASE_HEAP_H

#include "base/status.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { LT_ALIGNMENT = 64, LT_HUGE_PAGE = 2 << 20, LT_MOST_SPARES = 64 };

typedef struct {
  atomic_size_t references;
  atomic_size_t used, peak;
  atomic_size_t limit;                 /* SIZE_MAX for none */
  atomic_int_fast64_t failure_planned; /* for tests: the allocation this many from now fails; 0 for none */
  /* Large blocks that were freed while `recycling`, kept for the next allocations of their sizes: new memory
     costs a page fault for each page. They don't count as used. */
  atomic_bool recycling, spares_locked;
  void *spares[LT_MOST_SPARES];
  size_t spare_count, spare_bytes;
} lt_heap;

lt_heap *lt_heap_new(void);
void lt_heap_release(lt_heap *heap);

/* Gives the spare blocks back to the system. */
void lt_heap_drop_spares(lt_heap *heap);

/* Counts bytes that were got elsewhere, or fails if they would pass the limit. */
lt_status lt_heap_charge(lt_heap *heap, size_t bytes, lt_error *error);
void lt_heap_refund(lt_heap *heap, size_t bytes);

/* Each gives a block aligned to LT_ALIGNMENT, or NULL after writing the message for LT_NO_MEMORY. */
void *lt_allocate(lt_heap *heap, size_t count, size_t size, lt_error *error);
void *lt_allocate_zeroed(lt_heap *heap, size_t count, size_t size, lt_error *error);
/* Keeps the contents. `block` may be NULL, and stays valid after a failure. */
void *lt_reallocate(lt_heap *heap, void *block, size_t count, size_t size, lt_error *error);

typedef struct {
  char *first;
  size_t count;
} lt_huge_pages;

/* The huge pages inside a block, which the system has perhaps yet to supply. Later calls give none. */
lt_huge_pages lt_take_new_pages(void *block);

/* `block` may be NULL. */
void lt_free(void *block);

#endif
