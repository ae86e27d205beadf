#include "tensor/dtype.h"

const char *const lt_dtype_names[LT_DTYPE_COUNT + 1] = {"float32", "float16", "bfloat16", "int64",
                                                        "int32",   "uint8",   "bool",     NULL};
