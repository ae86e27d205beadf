#include "exec/runtime.h"

#include <stdlib.h>

enum { BLIS_BYTES_A_THREAD = 17 << 20 };

static lt_status default_threads(int *threads, lt_error *error) {
  const char *text = getenv("LUNATENSOR_THREADS");
  char *end = NULL;
  long count = text && *text ? strtol(text, &end, 10) : lt_os_processors();
  if (end && (*end || count < 1 || count > LT_MAX_THREADS))
    return lt_fail(error, LT_INVALID, "LUNATENSOR_THREADS is '%s', but must be from 1 to %d", text,
                   LT_MAX_THREADS);
  *threads = (int)count;
  return LT_OK;
}

lt_status lt_runtime_new(lt_runtime **runtime, lt_error *error) {
  lt_cpu cpu;
  int threads = 1;
  LT_TRY(lt_cpu_detect(&cpu, getenv("LUNATENSOR_ISA"), error));
  LT_TRY(default_threads(&threads, error));
  lt_heap *heap = lt_heap_new();
  if (!heap) return lt_fail(error, LT_NO_MEMORY, "out of memory");
  lt_pool *pool = lt_pool_new(heap, threads, error);
  lt_runtime *made = pool ? lt_allocate(heap, 1, sizeof *made, error) : NULL;
  if (!made) {
    lt_pool_free(pool);
    lt_heap_release(heap);
    return LT_NO_MEMORY;
  }
  *made = (lt_runtime){.references = 1, .heap = heap, .pool = pool, .cpu = cpu};
  *runtime = made;
  return LT_OK;
}

void lt_runtime_release(lt_runtime *runtime) {
  if (!runtime || --runtime->references > 0) return;
  lt_pool_free(runtime->pool);
  lt_runtime_trim(runtime);
  if (runtime->blis_bytes) lt_heap_refund(runtime->heap, runtime->blis_bytes);
  lt_heap_release(runtime->heap);
  lt_free(runtime);
}

lt_status lt_runtime_take(lt_runtime *runtime, lt_block_kind kind, size_t bytes, lt_block *block,
                          lt_error *error) {
  *block = runtime->spares[kind];
  runtime->spares[kind] = (lt_block){0};
  if (block->data && block->bytes >= bytes) return LT_OK;
  lt_free(block->data);
  block->data = lt_allocate(runtime->heap, 1, bytes, error);
  block->bytes = block->data ? bytes : 0;
  return block->data ? LT_OK : LT_NO_MEMORY;
}

void lt_runtime_give_back(lt_runtime *runtime, lt_block_kind kind, lt_block block) {
  lt_block *spare = &runtime->spares[kind];
  if (spare->data && spare->bytes >= block.bytes) {
    lt_free(block.data);
    return;
  }
  lt_free(spare->data);
  *spare = block;
}

void lt_runtime_trim(lt_runtime *runtime) {
  for (int kind = 0; kind < LT_BLOCK_KINDS; kind++) {
    lt_free(runtime->spares[kind].data);
    runtime->spares[kind] = (lt_block){0};
  }
  lt_heap_drop_spares(runtime->heap);
}

lt_status lt_runtime_reserve_blis(lt_runtime *runtime, lt_error *error) {
  size_t bytes = (size_t)lt_pool_threads(runtime->pool) * BLIS_BYTES_A_THREAD;
  if (bytes <= runtime->blis_bytes) return LT_OK;
  LT_TRY(lt_heap_charge(runtime->heap, bytes - runtime->blis_bytes, error));
  if (runtime->blis_bytes) lt_heap_release(runtime->heap); /* All of it is refunded as one charge. */
  runtime->blis_bytes = bytes;
  return LT_OK;
}

lt_status lt_runtime_probe_blis(const lt_runtime *runtime, lt_error *error) {
  if (lt_os_has_room(runtime->blis_bytes)) return LT_OK;
  return lt_fail(error, LT_NO_MEMORY, "out of memory: the system has no room for BLIS's buffers");
}
