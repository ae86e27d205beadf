#include "exec/pages.h"

void lt_pages_add(lt_new_pages *pages, void *block) {
  lt_huge_pages range = block ? lt_take_new_pages(block) : (lt_huge_pages){0};
  if (range.count == 0) return;
  pages->ranges[pages->range_count++] = range;
  pages->count += (int64_t)range.count;
}

static void touch(void *context, int64_t tile, int thread) {
  (void)thread;
  const lt_huge_pages *range = context;
  size_t page = (size_t)tile;
  for (; page >= range->count; range++) page -= range->count;
  atomic_fetch_or((volatile atomic_char *)(range->first + page * LT_HUGE_PAGE), 0);
}

void lt_pages_touch(lt_new_pages *pages, lt_pool *pool, int threads, double deadline,
                    const atomic_bool *stop) {
  lt_batch batch = {touch, pages->ranges, pages->count, threads, deadline, stop, pages->touched};
  lt_pool_run(pool, &batch);
  pages->touched = batch.next;
}
