/* Evenly spaced elements of any dtype, read and written as float32 or int64. Floats become integers by
   truncating and saturating, with NaN as 0; integers narrow by wrapping; anything but 0 is true. */
#ifndef LT_OPS_STRIP_H
#define LT_OPS_STRIP_H

#include "base/cpu.h"
#include "tensor/tensor.h"

typedef struct {
  void *data;
  lt_dtype dtype;
  int64_t stride;
} lt_strip;

/* The dtype in which elements are computed. */
static inline lt_dtype lt_dtype_widened(lt_dtype dtype) {
  return lt_dtype_is_float(dtype) ? LT_FLOAT32 : LT_INT64;
}

static inline lt_strip lt_strip_of(const lt_tensor *tensor, int64_t offset, int64_t stride) {
  return (lt_strip){(char *)tensor->data + offset * (int64_t)lt_dtype_size(tensor->dtype), tensor->dtype,
                    stride};
}

static inline lt_strip lt_strip_skip(lt_strip strip, int64_t count) {
  strip.data = (char *)strip.data + count * strip.stride * (int64_t)lt_dtype_size(strip.dtype);
  return strip;
}

static inline lt_strip lt_floats(float *values) {
  return (lt_strip){values, LT_FLOAT32, 1};
}

static inline lt_strip lt_integers(int64_t *values) {
  return (lt_strip){values, LT_INT64, 1};
}

void lt_strip_copy(const lt_cpu *cpu, lt_strip to, lt_strip from, int64_t count);

/* The elements as a dense array of `buffer`'s dtype: where they lie if they are one, or else in `buffer`. */
const void *lt_strip_read(const lt_cpu *cpu, lt_strip from, int64_t count, lt_strip buffer);

/* Where a kernel should write results that are meant for `to`: in place if `to` is dense and has `buffer`'s
   dtype, or else in `buffer`. Call lt_strip_copy afterwards either way; it does nothing in the first case. */
static inline lt_strip lt_strip_target(lt_strip to, lt_strip buffer) {
  return to.dtype == buffer.dtype && to.stride == 1 ? to : buffer;
}

#endif
