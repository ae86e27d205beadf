/* Element types. */
#ifndef LT_TENSOR_DTYPE_H
#define LT_TENSOR_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
  LT_FLOAT32,
  LT_FLOAT16,
  LT_BFLOAT16,
  LT_INT64,
  LT_INT32,
  LT_UINT8,
  LT_BOOL, /* one byte; anything but 0 is true */
  LT_DTYPE_COUNT
} lt_dtype;

/* Ends with NULL. */
extern const char *const lt_dtype_names[LT_DTYPE_COUNT + 1];

static inline size_t lt_dtype_size(lt_dtype dtype) {
  static const unsigned char sizes[LT_DTYPE_COUNT] = {4, 2, 2, 8, 4, 1, 1};
  return sizes[dtype];
}

static inline bool lt_dtype_is_float(lt_dtype dtype) {
  return dtype <= LT_BFLOAT16;
}

#endif
