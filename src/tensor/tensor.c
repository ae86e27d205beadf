#include "tensor/tensor.h"

#include "base/sizes.h"

int64_t lt_tensor_count(const lt_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}

bool lt_tensor_is_dense(const lt_tensor *tensor) {
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) return lt_tensor_count(tensor) == 0;
    stride *= tensor->shape[axis];
  }
  return true;
}

void lt_tensor_make_dense(lt_tensor *tensor) {
  uint64_t stride = 1; /* may wrap for sizes that lt_tensor_extent then refuses */
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    tensor->strides[axis] = (int64_t)stride;
    stride *= (uint64_t)tensor->shape[axis];
  }
}

lt_status lt_tensor_extent(const lt_tensor *tensor, size_t *bytes, lt_error *error) {
  const int64_t most = INT64_C(1) << 46;
  int64_t count = 1, last = 0;
  bool empty = false;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    int64_t size = tensor->shape[axis], stride = tensor->strides[axis], span = 0;
    if (size < 0 || stride < 0) return lt_fail(error, LT_INVALID, "a tensor has a negative size or stride");
    if (__builtin_mul_overflow(count, lt_max(size, 1), &count) || count > most || stride > most ||
        __builtin_mul_overflow(lt_max(size - 1, 0), stride, &span) || span > most)
      return lt_fail(error, LT_INVALID, "a tensor cannot have more than 2^46 elements");
    last += span;
    empty = empty || size == 0;
  }
  *bytes = empty ? 0 : (size_t)(last + 1) * lt_dtype_size(tensor->dtype);
  return LT_OK;
}
