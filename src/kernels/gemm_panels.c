/* gemm.h for a build without BLIS: b is taken for a transposed weight, and goes through the kernel of the
   linear layers. */
#include "kernels/gemm.h"
#include "kernels/linear.h"

#include <string.h>

/* The sides of a piece. The kernel copies a piece of b into panels once for this many rows. */
enum { ROWS = 192, COLUMNS = 2 * LT_STRIP_ROWS, DEPTH = 384 };

const bool lt_gemm_uses_blis = false;

lt_status lt_blis_check(lt_error *error) {
  (void)error;
  return LT_OK;
}

const char *lt_blis_kernel_name(const lt_cpu *cpu) {
  (void)cpu;
  return "none";
}

/* The kernel's own, then sums[ROWS][COLUMNS], then a copy of a's piece if its rows are not dense. */
int64_t lt_gemm_scratch(lt_matrix a, lt_matrix b) {
  (void)b;
  return LT_PRODUCT_SCRATCH + ROWS * COLUMNS + (a.column_stride == 1 ? 0 : ROWS * DEPTH);
}

static lt_matrix with_dense_rows(lt_matrix m, float *copy) {
  if (m.column_stride == 1) return m;
  for (int64_t j = 0; j < m.columns; j++)
    for (int64_t i = 0; i < m.rows; i++)
      copy[i * m.columns + j] = m.data[i * m.row_stride + j * m.column_stride];
  return (lt_matrix){copy, m.rows, m.columns, m.columns, 1};
}

static void add_product(const lt_cpu *cpu, lt_matrix a, lt_matrix b, lt_matrix c, float *scratch) {
  lt_weight weight = {b.data, LT_FORMAT_FLOAT32, LT_STRIDED,  b.columns,
                      b.rows, b.column_stride,   b.row_stride};
  lt_product product = {.x = a.data,
                        .x_stride = a.row_stride * (int64_t)sizeof(float),
                        .rows = a.rows,
                        .weight = &weight,
                        .count = b.columns,
                        .sums = scratch + LT_PRODUCT_SCRATCH,
                        .sums_stride = COLUMNS,
                        .scratch = scratch,
                        .stop = b.rows};
  lt_float_kernels_for(cpu)->floats.multiply(&product);
  for (int64_t i = 0; i < c.rows; i++)
    for (int64_t j = 0; j < c.columns; j++) c.data[i * c.row_stride + j] += product.sums[i * COLUMNS + j];
}

void lt_gemm(const lt_cpu *cpu, lt_matrix a, lt_matrix b, lt_matrix c, bool accumulate, float *scratch) {
  for (int64_t i = 0; i < c.rows && !accumulate; i++)
    memset(c.data + i * c.row_stride, 0, c.columns * sizeof(float));
  float *copy = scratch + LT_PRODUCT_SCRATCH + (int64_t)ROWS * COLUMNS;
  for (int64_t k = 0; k < a.columns; k += DEPTH)
    for (int64_t i = 0; i < c.rows; i += ROWS) {
      int64_t depth = lt_min(DEPTH, a.columns - k), rows = lt_min(ROWS, c.rows - i);
      lt_matrix left = with_dense_rows(lt_submatrix(a, i, rows, k, depth), copy);
      for (int64_t j = 0; j < c.columns; j += COLUMNS) {
        int64_t columns = lt_min(COLUMNS, c.columns - j);
        add_product(cpu, left, lt_submatrix(b, k, depth, j, columns), lt_submatrix(c, i, rows, j, columns),
                    scratch);
      }
    }
}
