#include "tensor/storage.h"

#include "os/os.h"

#include <errno.h>
#include <string.h>

lt_status lt_storage_new(lt_heap *heap, size_t bytes, lt_storage **storage, lt_error *error) {
  _Static_assert(sizeof(lt_storage) <= LT_ALIGNMENT, "the data follows in the same block");
  lt_storage *made = lt_allocate(heap, 1, LT_ALIGNMENT + bytes, error);
  if (!made) return LT_NO_MEMORY;
  *made = (lt_storage){.references = 1, .data = (char *)made + LT_ALIGNMENT, .bytes = bytes};
  *storage = made;
  return LT_OK;
}

lt_status lt_storage_wrap(lt_heap *heap, void *data, size_t bytes, void (*release)(lt_storage *),
                          void *context, lt_storage **storage, lt_error *error) {
  LT_TRY(lt_storage_new(heap, 0, storage, error));
  if (bytes > 0) (*storage)->data = data;
  (*storage)->bytes = bytes;
  (*storage)->release = release;
  (*storage)->context = context;
  return LT_OK;
}

static void unmap(lt_storage *storage) {
  lt_os_unmap(storage->data, storage->bytes);
}

lt_status lt_storage_map(lt_heap *heap, const char *path, lt_storage **storage, lt_error *error) {
  void *data = NULL;
  size_t bytes = 0;
  if (!lt_os_map(path, &data, &bytes))
    return lt_fail(error, LT_IO, "cannot read %s: %s", path, strerror(errno));
  if (bytes == 0) return lt_storage_new(heap, 0, storage, error);
  lt_status status = lt_storage_wrap(heap, data, bytes, unmap, NULL, storage, error);
  if (status == LT_OK)
    (*storage)->clean_mapping = true;
  else
    lt_os_unmap(data, bytes);
  return status;
}

lt_storage *lt_storage_retain(lt_storage *storage) {
  atomic_fetch_add(&storage->references, 1);
  return storage;
}

void lt_storage_release(lt_storage *storage) {
  if (!storage || atomic_fetch_sub(&storage->references, 1) > 1) return;
  if (storage->release) storage->release(storage);
  lt_free(storage);
}

lt_status lt_tensor_locate(lt_tensor *tensor, char *start, size_t bytes, int64_t offset, lt_error *error) {
  size_t extent = 0;
  LT_TRY(lt_tensor_extent(tensor, &extent, error));
  if (extent == 0) offset = 0;
  if (offset < 0 || (size_t)offset > bytes || extent > bytes - (size_t)offset)
    return lt_fail(error, LT_INVALID, "a view of %zu bytes at %lld lies outside its %zu bytes of storage",
                   extent, (long long)offset, bytes);
  tensor->data = start + offset;
  if (extent > 0 && (uintptr_t)tensor->data % lt_dtype_size(tensor->dtype) != 0)
    return lt_fail(error, LT_INVALID, "a view of %s is not aligned", lt_dtype_names[tensor->dtype]);
  return LT_OK;
}

void lt_storage_release_pages(const lt_storage *storage, const lt_tensor *tensor) {
  size_t extent = 0;
  lt_error unused;
  if (!storage->clean_mapping || lt_tensor_extent(tensor, &extent, &unused) != LT_OK) return;
  lt_os_release_pages(tensor->data, extent);
}
