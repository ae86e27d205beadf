/* Reference-counted memory behind tensors: from the heap, a mapped file, or a host. */
#ifndef LT_TENSOR_STORAGE_H
#define LT_TENSOR_STORAGE_H

#include "base/heap.h"
#include "tensor/tensor.h"

typedef struct lt_storage {
  atomic_int references;
  char *data;
  size_t bytes;
  bool clean_mapping; /* mapped, and no run has had it as an output: the file still has all of its bytes */
  void (*release)(struct lt_storage *storage);
  void *context; /* for `release` */
} lt_storage;

/* Uninitialised bytes, aligned to LT_ALIGNMENT. */
lt_status lt_storage_new(lt_heap *heap, size_t bytes, lt_storage **storage, lt_error *error);

/* A private mapping: writes never reach the file. Its pages don't count against the heap. */
lt_status lt_storage_map(lt_heap *heap, const char *path, lt_storage **storage, lt_error *error);

/* Someone else's bytes. `release` is called after the last reference, and not if this fails. */
lt_status lt_storage_wrap(lt_heap *heap, void *data, size_t bytes, void (*release)(lt_storage *),
                          void *context, lt_storage **storage, lt_error *error);

lt_storage *lt_storage_retain(lt_storage *storage);
void lt_storage_release(lt_storage *storage);

/* Points the tensor at byte `offset`, if it is then aligned and wholly inside the `bytes` at `start`. */
lt_status lt_tensor_locate(lt_tensor *tensor, char *start, size_t bytes, int64_t offset, lt_error *error);

/* Lets the system drop a clean mapping's pages under the tensor. They come back if they are read again. */
void lt_storage_release_pages(const lt_storage *storage, const lt_tensor *tensor);

#endif
