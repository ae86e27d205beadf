/* BLIS aborts on what it dislikes, so nothing reaches it but non-empty row-major or column-major matrices
   whose offsets fit its integers, which may have 32 bits. */
#include "kernels/gemm.h"

#include "base/sizes.h"

#include <blis.h>
#include <stdlib.h>
#include <string.h>

enum {
  LARGEST_STRIDE = 1 << 18,
  THIN = 48,
  PIECE = 256,           /* the side of the squares in which other factors are copied */
  LONGEST_SIDE = 1 << 10 /* the most that one call covers along any axis, so that byte offsets fit */
};

const bool lt_gemm_uses_blis = true;

lt_status lt_blis_check(lt_error *error) {
  const char *forced = getenv("BLIS_ARCH_TYPE");
  if (!forced) return LT_OK;
  return lt_fail(error, LT_INVALID,
                 "BLIS_ARCH_TYPE is set (to '%s'), and BLIS aborts on a wrong value: unset it, and choose "
                 "kernels with LUNATENSOR_ISA",
                 forced);
}

#if defined(LT_BLIS_STATIC) && defined(BLIS_CONFIG_SKX) && defined(BLIS_CONFIG_ZEN3) &&                      \
    defined(BLIS_CONFIG_HASWELL) && defined(BLIS_CONFIG_GENERIC)

/* BLIS takes its generic kernel on any processor newer than itself, so we choose by features. Its AVX-512
   configuration has no kernel for thin products. */
static arch_t architecture(const lt_cpu *cpu, bool thin) {
  if (cpu->isa == LT_ISA_PORTABLE) return BLIS_ARCH_GENERIC;
  if (cpu->isa == LT_ISA_AVX512 && !thin) return BLIS_ARCH_SKX;
  return cpu->amd ? BLIS_ARCH_ZEN3 : BLIS_ARCH_HASWELL;
}

static cntx_t *context(const lt_cpu *cpu, bool thin) {
  bli_init();
#if defined(BLIS_VERSION_MAJOR) && BLIS_VERSION_MAJOR >= 2
  return (cntx_t *)bli_gks_lookup_id(architecture(cpu, thin));
#else
  return (cntx_t *)bli_gks_lookup_nat_cntx(architecture(cpu, thin));
#endif
}

#else

static arch_t architecture(const lt_cpu *cpu, bool thin) {
  (void)cpu, (void)thin;
  bli_init();
  return bli_arch_query_id();
}

static cntx_t *context(const lt_cpu *cpu, bool thin) {
  (void)cpu, (void)thin;
  return NULL;
}

#endif

const char *lt_blis_kernel_name(const lt_cpu *cpu) {
  lt_error ignored;
  return lt_blis_check(&ignored) == LT_OK ? bli_arch_string(architecture(cpu, false)) : "none";
}

/* Gives an axis of one element, whose stride means nothing, the stride that BLIS expects. */
static lt_matrix normalized(lt_matrix m) {
  if (m.rows == 1 && m.columns == 1) m.column_stride = 1;
  if (m.rows == 1)
    m.row_stride = m.column_stride == 1 ? m.columns : 1;
  else if (m.columns == 1)
    m.column_stride = m.row_stride == 1 ? m.rows : 1;
  return m;
}

static bool suits_blis(lt_matrix m) {
  m = normalized(m);
  return (m.column_stride == 1 && m.row_stride >= m.columns && m.row_stride <= LARGEST_STRIDE) ||
         (m.row_stride == 1 && m.column_stride >= m.rows && m.column_stride <= LARGEST_STRIDE);
}

int64_t lt_gemm_scratch(lt_matrix a, lt_matrix b) {
  return suits_blis(a) && suits_blis(b) ? 0 : 2 * PIECE * PIECE;
}

static void call_blis(const lt_cpu *cpu, lt_matrix a, lt_matrix b, lt_matrix c, bool accumulate) {
  float one = 1, beta = accumulate ? 1 : 0;
  rntm_t runtime = BLIS_RNTM_INITIALIZER;
  bli_rntm_set_num_threads(1, &runtime);
  /* Packing the factors first gains up to 60% on the long strides of a tile, unless the product is thin. */
  bool thin = lt_min(c.rows, c.columns) < THIN;
  if (!thin) bli_rntm_disable_l3_sup(&runtime);
  a = normalized(a), b = normalized(b), c = normalized(c);
  bli_sgemm_ex(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, (dim_t)c.rows, (dim_t)c.columns, (dim_t)a.columns, &one,
               a.data, (inc_t)a.row_stride, (inc_t)a.column_stride, b.data, (inc_t)b.row_stride,
               (inc_t)b.column_stride, &beta, c.data, (inc_t)c.row_stride, (inc_t)c.column_stride,
               context(cpu, thin), &runtime);
}

static lt_matrix copy_unless_suited(lt_matrix m, float *scratch, int64_t offset) {
  if (suits_blis(m)) return m;
  float *copy = scratch + offset;
  for (int64_t i = 0; i < m.rows; i++)
    for (int64_t j = 0; j < m.columns; j++)
      copy[i * m.columns + j] = m.data[i * m.row_stride + j * m.column_stride];
  return (lt_matrix){copy, m.rows, m.columns, m.columns, 1};
}

void lt_gemm(const lt_cpu *cpu, lt_matrix a, lt_matrix b, lt_matrix c, bool accumulate, float *scratch) {
  if (a.columns == 0 && !accumulate)
    for (int64_t i = 0; i < c.rows; i++) memset(c.data + i * c.row_stride, 0, c.columns * sizeof(float));
  int64_t step = lt_gemm_scratch(a, b) ? PIECE : LONGEST_SIDE;
  int64_t row_step = c.row_stride > LARGEST_STRIDE ? 1 : step;
  for (int64_t k = 0; k < a.columns; k += step)
    for (int64_t j = 0; j < c.columns; j += step) {
      int64_t depth = lt_min(step, a.columns - k), columns = lt_min(step, c.columns - j);
      lt_matrix right = copy_unless_suited(lt_submatrix(b, k, depth, j, columns), scratch, 0);
      for (int64_t i = 0; i < c.rows; i += row_step) {
        int64_t rows = lt_min(row_step, c.rows - i);
        lt_matrix left =
            copy_unless_suited(lt_submatrix(a, i, rows, k, depth), scratch, (int64_t)PIECE * PIECE);
        call_blis(cpu, left, right, lt_submatrix(c, i, rows, j, columns), accumulate || k > 0);
      }
    }
}
