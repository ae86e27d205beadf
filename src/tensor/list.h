/* A tensor that stands for a list of other tensors, and keeps them alive. An op that takes one reaches
   operands whose number changes from call to call, such as the blocks of a KV cache, under a single trace. */
#ifndef LT_TENSOR_LIST_H
#define LT_TENSOR_LIST_H

#include "tensor/storage.h"

/* A dense tensor, seen as a matrix: its first axis, and the bytes under each index of that. */
typedef struct {
  lt_storage *storage;
  char *data;
  lt_dtype dtype;
  int64_t rows, row_bytes;
} lt_list_item;

typedef struct lt_tensor_list {
  int64_t count;
  lt_list_item items[];
} lt_tensor_list;

/* A storage of `bytes` zeros that carries an empty list with room for `capacity` items. */
lt_status lt_list_new(lt_heap *heap, size_t bytes, size_t capacity, lt_storage **storage, lt_error *error);

/* The tensor is dense, and lies in `owner`. */
void lt_list_append(lt_storage *storage, lt_storage *owner, const lt_tensor *tensor);

/* NULL unless the storage carries a list. */
const lt_tensor_list *lt_list_of(const lt_storage *storage);

#endif
