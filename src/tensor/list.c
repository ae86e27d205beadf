#include "tensor/list.h"

#include "base/sizes.h"

#include <string.h>

static void release_items(lt_storage *storage) {
  const lt_tensor_list *list = storage->context;
  for (int64_t i = 0; i < list->count; i++) lt_storage_release(list->items[i].storage);
}

/* The list follows the storage's own bytes, out of every view's reach. */
lt_status lt_list_new(lt_heap *heap, size_t bytes, size_t capacity, lt_storage **storage, lt_error *error) {
  size_t start = (size_t)lt_round_up((int64_t)bytes, LT_ALIGNMENT);
  LT_TRY(
      lt_storage_new(heap, start + sizeof(lt_tensor_list) + capacity * sizeof(lt_list_item), storage, error));
  memset((*storage)->data, 0, start + sizeof(lt_tensor_list));
  (*storage)->bytes = bytes;
  (*storage)->context = (*storage)->data + start;
  (*storage)->release = release_items;
  return LT_OK;
}

void lt_list_append(lt_storage *storage, lt_storage *owner, const lt_tensor *tensor) {
  lt_tensor_list *list = storage->context;
  int64_t rows = tensor->rank > 0 ? tensor->shape[0] : 1;
  int64_t bytes = lt_tensor_count(tensor) * (int64_t)lt_dtype_size(tensor->dtype);
  list->items[list->count++] =
      (lt_list_item){lt_storage_retain(owner), tensor->data, tensor->dtype, rows, bytes / lt_max(rows, 1)};
}

const lt_tensor_list *lt_list_of(const lt_storage *storage) {
  return storage->release == release_items ? storage->context : NULL;
}
