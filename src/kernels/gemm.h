/* Products of plain float32 matrices, on the calling thread: by BLIS (gemm.c), or in a build without it by
   our own kernels (gemm_panels.c). */
#ifndef LT_KERNELS_GEMM_H
#define LT_KERNELS_GEMM_H

#include "base/cpu.h"

#include <stddef.h>
#include <stdint.h>

/* Strides are in elements. */
typedef struct {
  float *data;
  int64_t rows, columns, row_stride, column_stride;
} lt_matrix;

static inline lt_matrix lt_submatrix(lt_matrix whole, int64_t row, int64_t rows, int64_t column,
                                     int64_t columns) {
  return (lt_matrix){whole.data + row * whole.row_stride + column * whole.column_stride, rows, columns,
                     whole.row_stride, whole.column_stride};
}

/* The floats of scratch that lt_gemm needs for these factors, or for any parts of them. */
int64_t lt_gemm_scratch(lt_matrix a, lt_matrix b);

/* c = a b, or c += a b. The factors may be empty and have any strides. c has dense rows that don't overlap
   each other or a factor. */
void lt_gemm(const lt_cpu *cpu, lt_matrix a, lt_matrix b, lt_matrix c, bool accumulate, float *scratch);

extern const bool lt_gemm_uses_blis;

/* Fails if BLIS would abort as it starts. Call it before lt_gemm. */
lt_status lt_blis_check(lt_error *error);

/* The name of the BLIS configuration that large products use, or "none". */
const char *lt_blis_kernel_name(const lt_cpu *cpu);

#endif
