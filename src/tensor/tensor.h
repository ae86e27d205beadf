/* A strided view of memory. It owns nothing: whoever makes one has checked that every element lies inside
   a storage, and keeps that storage alive. */
#ifndef LT_TENSOR_TENSOR_H
#define LT_TENSOR_TENSOR_H

#include "base/status.h"
#include "tensor/dtype.h"

#include <stdint.h>

enum { LT_MAX_RANK = 8 };

typedef struct {
  void *data; /* the first element, aligned to its own size; never NULL */
  lt_dtype dtype;
  int rank;
  int64_t shape[LT_MAX_RANK];
  int64_t strides[LT_MAX_RANK];      /* in elements; never negative, and 0 along a broadcast axis */
  const struct lt_tensor_list *list; /* if it stands for other tensors: see list.h */
} lt_tensor;

int64_t lt_tensor_count(const lt_tensor *tensor);

/* Whether the elements lie in row-major order without gaps. */
bool lt_tensor_is_dense(const lt_tensor *tensor);

/* Gives it the strides of a dense tensor. */
void lt_tensor_make_dense(lt_tensor *tensor);

/* The bytes from the first element to the end of the last. Fails on a negative size or stride, and on sizes
   whose product passes 2^46, so that ops can multiply a tensor's sizes freely. */
lt_status lt_tensor_extent(const lt_tensor *tensor, size_t *bytes, lt_error *error);

/* The offset in elements of the `index`th combination, in row-major order, of the first `axes` axes. */
static inline int64_t lt_tensor_offset(const lt_tensor *tensor, int axes, int64_t index) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis > 0; axis--) {
    offset += index % tensor->shape[axis] * tensor->strides[axis];
    index /= tensor->shape[axis];
  }
  return axes > 0 ? offset + index * tensor->strides[0] : 0;
}

#endif
