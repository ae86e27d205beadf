/* Functions of one, two or three arrays, element by element. Truth is 1 or 0. */
#ifndef LT_KERNELS_ELEMENTWISE_H
#define LT_KERNELS_ELEMENTWISE_H

#include "kernels/dispatch.h"

#include <stdint.h>

/* A backward function takes the result's gradient and the forward function's argument; those of tanh and
   sigmoid take its result instead. */
typedef enum {
  /* For integers and floats. */
  LT_FN_IDENTITY,
  LT_FN_ADD,
  LT_FN_SUB,
  LT_FN_MUL,
  LT_FN_FLOOR_DIVIDE,
  LT_FN_MOD,
  LT_FN_POW,
  LT_FN_NEG,
  LT_FN_ABS,
  LT_FN_SIGN,
  LT_FN_MINIMUM,
  LT_FN_MAXIMUM,
  LT_FN_FLOOR,
  LT_FN_RELU,
  LT_FN_EQ,
  LT_FN_NE,
  LT_FN_LT,
  LT_FN_LE,
  LT_FN_GT,
  LT_FN_GE,
  LT_FN_AND,
  LT_FN_OR,
  LT_FN_NOT,
  LT_FN_ISFINITE,
  LT_FN_WHERE,
  LT_FN_CLAMP,
  /* For floats only. */
  LT_FN_DIV,
  LT_FN_EXP,
  LT_FN_LOG,
  LT_FN_SQRT,
  LT_FN_RSQRT,
  LT_FN_SIN,
  LT_FN_COS,
  LT_FN_TANH,
  LT_FN_ERF,
  LT_FN_SIGMOID,
  LT_FN_GELU,
  LT_FN_GELU_TANH,
  LT_FN_SILU,
  LT_FN_SOFTPLUS,
  LT_FN_TANH_BACKWARD,
  LT_FN_SIGMOID_BACKWARD,
  LT_FN_RELU_BACKWARD,
  LT_FN_GELU_BACKWARD,
  LT_FN_GELU_TANH_BACKWARD,
  LT_FN_SILU_BACKWARD,
  LT_FN_SOFTPLUS_BACKWARD,
  LT_FN_ROUND,
  LT_FN_LOG1P,
  LT_FN_EXPM1,
  LT_FN_LOG2,
  LT_FN_LOG10,
  LT_FN_TAN,
  LT_FN_ASIN,
  LT_FN_ACOS,
  LT_FN_ATAN,
  LT_FN_ATAN2,
  LT_FN_SINH,
  LT_FN_COSH,
  LT_FN_ASINH,
  LT_FN_ACOSH,
  LT_FN_ATANH,
  LT_FUNCTION_COUNT,
  LT_INTEGER_FUNCTION_COUNT = LT_FN_DIV
} lt_function;

extern const char *const lt_function_names[LT_FUNCTION_COUNT];

typedef struct {
  /* y = function(a, b, c). All three must be readable, used or not. y may be any of them. */
  void (*map)(lt_function function, float *y, const float *a, const float *b, const float *c, int64_t count);
  void (*widen_float16)(float *y, const uint16_t *x, int64_t count);
  /* y[rows, columns] = the transpose of x[columns, rows]. */
  void (*transpose)(float *y, int64_t y_stride, const float *x, int64_t x_stride, int64_t rows,
                    int64_t columns);
} lt_elementwise_kernels;

extern const lt_elementwise_kernels lt_elementwise_portable, lt_elementwise_avx2, lt_elementwise_avx512,
    lt_elementwise_neon;

static inline const lt_elementwise_kernels *lt_elementwise_kernels_for(lt_isa isa) {
  return LT_FOR_ISA(isa, lt_elementwise_portable, lt_elementwise_avx2, lt_elementwise_avx512,
                    lt_elementwise_neon);
}

/* As `map`, with Lua's integer arithmetic: it wraps, and division rounds down. Returns NULL, or what is
   wrong with the data. */
const char *lt_map_integers(lt_function function, int64_t *y, const int64_t *a, const int64_t *b,
                            const int64_t *c, int64_t count);

#endif
