#include "ops/op.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void lt_call_fault(const lt_call *call, const char *format, ...) {
  if (atomic_exchange(&call->fault->raised, true)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call->fault->error.message, sizeof call->fault->error.message, format, arguments);
  va_end(arguments);
}

lt_status lt_expect_operands(const lt_call *call, int inputs, unsigned optional, int outputs,
                             lt_error *error) {
  if (call->input_count != inputs || call->output_count != outputs)
    return lt_fail(error, LT_INVALID, "takes %d inputs and %d outputs, not %d and %d", inputs, outputs,
                   call->input_count, call->output_count);
  for (int i = 0; i < inputs; i++)
    if (!call->inputs[i] && !(i < 32 && (optional >> i & 1)))
      return lt_fail(error, LT_INVALID, "input %d is missing", i + 1);
  return LT_OK;
}

lt_status lt_expect_attributes(const lt_call *call, int integers, int reals, lt_error *error) {
  if (call->integer_count == integers && call->real_count == reals) return LT_OK;
  return lt_fail(error, LT_INVALID, "takes %d integers and %d reals, not %d and %d", integers, reals,
                 call->integer_count, call->real_count);
}

bool lt_same_shape(const lt_tensor *a, const lt_tensor *b) {
  return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

bool lt_is_dense(const lt_tensor *tensor, lt_dtype dtype, int64_t count) {
  return tensor->dtype == dtype && lt_tensor_count(tensor) == count && lt_tensor_is_dense(tensor);
}

bool lt_as_rows(const lt_tensor *tensor, lt_dtype dtype, lt_rows *rows) {
  if (tensor->dtype != dtype || tensor->rank == 0) return false;
  int last = tensor->rank - 1;
  *rows = (lt_rows){tensor->data, 1, tensor->shape[last], tensor->shape[last]};
  bool even = rows->width == 1 || tensor->strides[last] == 1;
  for (int axis = last - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] == 1) continue;
    if (rows->count == 1) rows->stride = tensor->strides[axis];
    even = even && tensor->strides[axis] == rows->stride * rows->count;
    rows->count *= tensor->shape[axis];
  }
  if (rows->count > 0 && rows->width > 0) return even;
  rows->stride = 0;
  return true;
}
