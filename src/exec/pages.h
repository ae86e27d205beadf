/* Prefaulting. The first write to a huge page can take milliseconds, while the system or its hypervisor finds
   the memory. A run takes each such page fault in a tile of its own, so that no tile waits for several, and
   no two threads for the same one. */
#ifndef LT_EXEC_PAGES_H
#define LT_EXEC_PAGES_H

#include "base/pool.h"

typedef struct {
  lt_huge_pages *ranges; /* room for one of each block that will be added */
  int64_t range_count, count, touched;
} lt_new_pages;

/* Adds the huge pages of a heap block, unless an earlier run has prefaulted them. `block` may be NULL. */
void lt_pages_add(lt_new_pages *pages, void *block);

/* Touches pages, as lt_pool_run runs tiles, without changing a byte. */
void lt_pages_touch(lt_new_pages *pages, lt_pool *pool, int threads, double deadline,
                    const atomic_bool *stop);

static inline bool lt_pages_done(const lt_new_pages *pages) {
  return pages->touched >= pages->count;
}

#endif
