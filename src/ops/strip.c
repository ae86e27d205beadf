#include "ops/strip.h"

#include "base/half.h"
#include "base/sizes.h"
#include "kernels/elementwise.h"

#include <string.h>

enum { STAGE = 256 }; /* the elements that a conversion in two steps holds on the stack */

/* to[i] = expression of `x`, which is from[i]. Dense and broadcast sources get a loop of their own, over
   groups of 16, which the compiler vectorizes. */
#define CONVERT(to_type, from_type, expression)                                                              \
  do {                                                                                                       \
    typedef to_type target_type;                                                                             \
    target_type *target = to.data;                                                                           \
    const from_type *source = from.data;                                                                     \
    int64_t i = 0;                                                                                           \
    for (; to.stride == 1 && from.stride <= 1 && i + 16 <= count; i += 16) {                                 \
      from_type group[16];                                                                                   \
      if (from.stride == 1)                                                                                  \
        memcpy(group, source + i, sizeof group);                                                             \
      else                                                                                                   \
        for (int j = 0; j < 16; j++) group[j] = *source;                                                     \
      for (int j = 0; j < 16; j++) {                                                                         \
        from_type x = group[j];                                                                              \
        target[i + j] = (target_type)(expression);                                                           \
      }                                                                                                      \
    }                                                                                                        \
    for (; i < count; i++) {                                                                                 \
      from_type x = source[i * from.stride];                                                                 \
      target[i * to.stride] = (target_type)(expression);                                                     \
    }                                                                                                        \
  } while (0)

static int64_t saturate(float value, int64_t lowest, int64_t highest) {
  if (value >= (float)highest) return highest;
  if (value <= (float)lowest) return lowest;
  return value == value ? (int64_t)value : 0;
}

static void move(lt_strip to, lt_strip from, int64_t count) {
  size_t size = lt_dtype_size(to.dtype);
  if (to.stride == 1 && from.stride == 1) {
    if (to.data != from.data) memmove(to.data, from.data, (size_t)count * size);
    return;
  }
  switch (size) {
  case 1: CONVERT(uint8_t, uint8_t, x); break;
  case 2: CONVERT(uint16_t, uint16_t, x); break;
  case 4: CONVERT(uint32_t, uint32_t, x); break;
  default: CONVERT(uint64_t, uint64_t, x); break;
  }
}

static void to_floats(const lt_cpu *cpu, lt_strip to, lt_strip from, int64_t count) {
  switch (from.dtype) {
  case LT_FLOAT16:
    if (to.stride == 1 && from.stride == 1)
      lt_elementwise_kernels_for(cpu->isa)->widen_float16(to.data, from.data, count);
    else
      CONVERT(float, uint16_t, lt_float16_to_float(x));
    break;
  case LT_BFLOAT16: CONVERT(float, uint16_t, lt_bfloat16_to_float(x)); break;
  case LT_INT64: CONVERT(float, int64_t, x); break;
  case LT_INT32: CONVERT(float, int32_t, x); break;
  case LT_UINT8: CONVERT(float, uint8_t, x); break;
  default: CONVERT(float, uint8_t, x != 0); break;
  }
}

static void from_floats(lt_strip to, lt_strip from, int64_t count) {
  switch (to.dtype) {
  case LT_FLOAT16: CONVERT(uint16_t, float, lt_float_to_float16(x)); break;
  case LT_BFLOAT16: CONVERT(uint16_t, float, lt_float_to_bfloat16(x)); break;
  case LT_INT64: CONVERT(int64_t, float, saturate(x, INT64_MIN, INT64_MAX)); break;
  case LT_INT32: CONVERT(int32_t, float, saturate(x, INT32_MIN, INT32_MAX)); break;
  case LT_UINT8: CONVERT(uint8_t, float, saturate(x, 0, UINT8_MAX)); break;
  default: CONVERT(uint8_t, float, x != 0); break;
  }
}

static void to_integers(lt_strip to, lt_strip from, int64_t count) {
  switch (from.dtype) {
  case LT_INT32: CONVERT(int64_t, int32_t, x); break;
  case LT_UINT8: CONVERT(int64_t, uint8_t, x); break;
  default: CONVERT(int64_t, uint8_t, x != 0); break;
  }
}

static void from_integers(lt_strip to, lt_strip from, int64_t count) {
  switch (to.dtype) {
  case LT_INT32: CONVERT(uint32_t, int64_t, x); break;
  case LT_UINT8: CONVERT(uint8_t, int64_t, x); break;
  default: CONVERT(uint8_t, int64_t, x != 0); break;
  }
}

/* Converts in one step, or returns false if these dtypes must go through float32 or int64. */
static bool copy_directly(const lt_cpu *cpu, lt_strip to, lt_strip from, int64_t count) {
  if (to.dtype == from.dtype)
    move(to, from, count);
  else if (to.dtype == LT_FLOAT32)
    to_floats(cpu, to, from, count);
  else if (from.dtype == LT_FLOAT32)
    from_floats(to, from, count);
  else if (to.dtype == LT_INT64 && !lt_dtype_is_float(from.dtype))
    to_integers(to, from, count);
  else if (from.dtype == LT_INT64 && !lt_dtype_is_float(to.dtype))
    from_integers(to, from, count);
  else
    return false;
  return true;
}

void lt_strip_copy(const lt_cpu *cpu, lt_strip to, lt_strip from, int64_t count) {
  if (copy_directly(cpu, to, from, count)) return;
  float floats[STAGE];
  int64_t integers[STAGE];
  bool exact = !lt_dtype_is_float(to.dtype) && !lt_dtype_is_float(from.dtype);
  lt_strip stage = exact ? lt_integers(integers) : lt_floats(floats);
  for (int64_t done = 0; done < count; done += STAGE) {
    copy_directly(cpu, stage, lt_strip_skip(from, done), lt_min(STAGE, count - done));
    copy_directly(cpu, lt_strip_skip(to, done), stage, lt_min(STAGE, count - done));
  }
}

const void *lt_strip_read(const lt_cpu *cpu, lt_strip from, int64_t count, lt_strip buffer) {
  if (from.dtype == buffer.dtype && from.stride == 1) return from.data;
  lt_strip_copy(cpu, buffer, from, count);
  return buffer.data;
}
