#include "kernels/elementwise.h"

#include "base/sizes.h"

#include <stddef.h>

const char *const lt_function_names[LT_FUNCTION_COUNT] = {
    [LT_FN_IDENTITY] = "identity",
    [LT_FN_ADD] = "add",
    [LT_FN_SUB] = "sub",
    [LT_FN_MUL] = "mul",
    [LT_FN_FLOOR_DIVIDE] = "floor_divide",
    [LT_FN_MOD] = "mod",
    [LT_FN_POW] = "pow",
    [LT_FN_NEG] = "neg",
    [LT_FN_ABS] = "abs",
    [LT_FN_SIGN] = "sign",
    [LT_FN_MINIMUM] = "minimum",
    [LT_FN_MAXIMUM] = "maximum",
    [LT_FN_FLOOR] = "floor",
    [LT_FN_RELU] = "relu",
    [LT_FN_EQ] = "eq",
    [LT_FN_NE] = "ne",
    [LT_FN_LT] = "lt",
    [LT_FN_LE] = "le",
    [LT_FN_GT] = "gt",
    [LT_FN_GE] = "ge",
    [LT_FN_AND] = "logical_and",
    [LT_FN_OR] = "logical_or",
    [LT_FN_NOT] = "logical_not",
    [LT_FN_ISFINITE] = "isfinite",
    [LT_FN_WHERE] = "where",
    [LT_FN_CLAMP] = "clamp",
    [LT_FN_DIV] = "div",
    [LT_FN_EXP] = "exp",
    [LT_FN_LOG] = "log",
    [LT_FN_SQRT] = "sqrt",
    [LT_FN_RSQRT] = "rsqrt",
    [LT_FN_SIN] = "sin",
    [LT_FN_COS] = "cos",
    [LT_FN_TANH] = "tanh",
    [LT_FN_ERF] = "erf",
    [LT_FN_SIGMOID] = "sigmoid",
    [LT_FN_GELU] = "gelu",
    [LT_FN_GELU_TANH] = "gelu_tanh",
    [LT_FN_SILU] = "silu",
    [LT_FN_SOFTPLUS] = "softplus",
    [LT_FN_TANH_BACKWARD] = "tanh_backward",
    [LT_FN_SIGMOID_BACKWARD] = "sigmoid_backward",
    [LT_FN_RELU_BACKWARD] = "relu_backward",
    [LT_FN_GELU_BACKWARD] = "gelu_backward",
    [LT_FN_GELU_TANH_BACKWARD] = "gelu_tanh_backward",
    [LT_FN_SILU_BACKWARD] = "silu_backward",
    [LT_FN_SOFTPLUS_BACKWARD] = "softplus_backward",
    [LT_FN_ROUND] = "round",
    [LT_FN_LOG1P] = "log1p",
    [LT_FN_EXPM1] = "expm1",
    [LT_FN_LOG2] = "log2",
    [LT_FN_LOG10] = "log10",
    [LT_FN_TAN] = "tan",
    [LT_FN_ASIN] = "asin",
    [LT_FN_ACOS] = "acos",
    [LT_FN_ATAN] = "atan",
    [LT_FN_ATAN2] = "atan2",
    [LT_FN_SINH] = "sinh",
    [LT_FN_COSH] = "cosh",
    [LT_FN_ASINH] = "asinh",
    [LT_FN_ACOSH] = "acosh",
    [LT_FN_ATANH] = "atanh",
};

static int64_t negate(int64_t a) {
  return (int64_t)(0 - (uint64_t)a);
}

/* Dividing by -1 stands apart because the smallest integer would trap. */
static int64_t floor_divide(int64_t a, int64_t b) {
  if (b == -1) return negate(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t modulo(int64_t a, int64_t b) {
  int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t power(int64_t base, int64_t exponent) {
  uint64_t result = 1;
  for (uint64_t square = (uint64_t)base; exponent > 0; exponent /= 2, square *= square)
    if (exponent % 2) result *= square;
  return (int64_t)result;
}

static const char *find_fault(lt_function function, const int64_t *b, int64_t count) {
  if (function == LT_FN_FLOOR_DIVIDE || function == LT_FN_MOD)
    for (int64_t i = 0; i < count; i++)
      if (b[i] == 0) return "integer division by zero";
  if (function == LT_FN_POW)
    for (int64_t i = 0; i < count; i++)
      if (b[i] < 0) return "an integer cannot be raised to a negative integer power";
  return NULL;
}

static int64_t evaluate(lt_function function, int64_t a, int64_t b, int64_t c) {
  switch (function) {
  case LT_FN_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case LT_FN_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
  case LT_FN_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
  case LT_FN_FLOOR_DIVIDE: return floor_divide(a, b);
  case LT_FN_MOD: return modulo(a, b);
  case LT_FN_POW: return power(a, b);
  case LT_FN_NEG: return negate(a);
  case LT_FN_ABS: return a < 0 ? negate(a) : a;
  case LT_FN_SIGN: return (a > 0) - (a < 0);
  case LT_FN_MINIMUM: return lt_min(a, b);
  case LT_FN_MAXIMUM: return lt_max(a, b);
  case LT_FN_RELU: return lt_max(a, 0);
  case LT_FN_EQ: return a == b;
  case LT_FN_NE: return a != b;
  case LT_FN_LT: return a < b;
  case LT_FN_LE: return a <= b;
  case LT_FN_GT: return a > b;
  case LT_FN_GE: return a >= b;
  case LT_FN_AND: return a && b;
  case LT_FN_OR: return a || b;
  case LT_FN_NOT: return !a;
  case LT_FN_ISFINITE: return 1;
  case LT_FN_WHERE: return a ? b : c;
  case LT_FN_CLAMP: return lt_min(lt_max(a, b), c);
  default: return a;
  }
}

const char *lt_map_integers(lt_function function, int64_t *y, const int64_t *a, const int64_t *b,
                            const int64_t *c, int64_t count) {
  const char *fault = find_fault(function, b, count);
  if (fault) return fault;
  for (int64_t i = 0; i < count; i++) y[i] = evaluate(function, a[i], b[i], c[i]);
  return NULL;
}
