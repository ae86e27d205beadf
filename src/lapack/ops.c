/* Factorizations and solvers of batches of dense float32 matrices. A tile is one matrix A [m, n], which it
   copies to column-major float64 for LAPACK; k is the smaller of m and n.

   LAPACK ends the process on an invalid argument, and some routines count NaN as one. So sizes are checked in
   `prepare`, and elements as they are copied. */
#include "lapack/ops.h"

#include <float.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

/* Keeps every workspace within LAPACK's 32-bit sizes. */
enum { MOST_ELEMENTS = 1 << 28 };

typedef struct {
  int64_t batch;
  lapack_int m, n, k;
  lapack_int work, integer_work; /* the sizes of LAPACK's workspaces */
} problem;

static const problem *problem_of(const lt_call *call) {
  return (const problem *)call->plan;
}

/* Counts from the last axis, which is 1. A missing axis has the size 0. */
static int64_t size_from_end(const lt_tensor *tensor, int axis) {
  return tensor->rank < axis ? 0 : tensor->shape[tensor->rank - axis];
}

static bool is_batch_of(const lt_call *call, const lt_tensor *tensor, int64_t rows, int64_t columns) {
  double each = (double)rows * (double)columns;
  return rows <= MOST_ELEMENTS && columns <= MOST_ELEMENTS && each <= MOST_ELEMENTS &&
         tensor->dtype == LT_FLOAT32 && lt_tensor_is_dense(tensor) &&
         (double)lt_tensor_count(tensor) == (double)problem_of(call)->batch * each;
}

static lt_status read_problem(lt_call *call, int inputs, int outputs, lt_error *error) {
  LT_TRY(lt_expect_operands(call, inputs, 0, outputs, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  const lt_tensor *a = call->inputs[0];
  problem *p = (problem *)call->plan;
  LT_REQUIRE(a->rank >= 2, error);
  p->batch = 1;
  for (int axis = 0; axis < a->rank - 2; axis++) p->batch *= a->shape[axis];
  int64_t m = size_from_end(a, 2), n = size_from_end(a, 1);
  if ((double)m * (double)n > MOST_ELEMENTS)
    return lt_fail(error, LT_INVALID, "a matrix may have at most 2^28 elements");
  LT_REQUIRE(is_batch_of(call, a, m, n), error);
  p->m = (lapack_int)m, p->n = (lapack_int)n, p->k = (lapack_int)lt_min(m, n);
  call->tiles[0] = p->batch;
  return LT_OK;
}

/* Asks for scratch: `numbers` doubles for the matrices, and the workspaces that LAPACK has asked for. */
static lt_status reserve(lt_call *call, int64_t numbers, double work, lapack_int integer_work) {
  problem *p = (problem *)call->plan;
  p->work = (lapack_int)fmax(work, 1), p->integer_work = integer_work;
  call->scratch_bytes =
      (size_t)(numbers + p->work) * sizeof(double) + (size_t)integer_work * sizeof(lapack_int);
  return LT_OK;
}

/* Takes doubles from the scratch. The integer workspace is what is left. */
static double *take(void **scratch, int64_t rows, int64_t columns) {
  double *taken = *scratch;
  *scratch = taken + rows * columns;
  return taken;
}

/* One of a batch's matrices, and LAPACK's copy of it, whose columns are `leading` apart. */
typedef struct {
  double *copy;
  int64_t rows, columns, leading;
} matrix;

/* False after a fault. */
static bool load(const lt_call *call, int input, int64_t tile, matrix to) {
  const float *from = (const float *)call->inputs[input]->data + tile * to.rows * to.columns;
  bool finite = true;
  for (int64_t i = 0; i < to.rows; i++)
    for (int64_t j = 0; j < to.columns; j++) {
      to.copy[j * to.leading + i] = *from;
      finite = isfinite(*from++) && finite;
    }
  if (!finite) lt_call_fault(call, "the input has elements that are not finite");
  return finite;
}

typedef enum { WHOLE, UPPER, LOWER, IDENTITY } part;

static void store(const lt_call *call, int output, int64_t tile, matrix from, part kept) {
  float *to = (float *)call->outputs[output]->data + tile * from.rows * from.columns;
  for (int64_t i = 0; i < from.rows; i++)
    for (int64_t j = 0; j < from.columns; j++) {
      bool copied = kept == WHOLE || (kept == UPPER && i <= j) || (kept == LOWER && i >= j);
      *to++ = copied ? (float)from.copy[j * from.leading + i] : (float)(kept == IDENTITY && i == j);
    }
}

static matrix take_matrix(void **scratch, int64_t rows, int64_t columns) {
  return (matrix){take(scratch, rows, columns), rows, columns, rows};
}

static char svd_job(const lt_call *call) {
  const problem *p = problem_of(call);
  return size_from_end(call->outputs[0], 1) > p->k || size_from_end(call->outputs[2], 2) > p->k ? 'A' : 'S';
}

static lt_status prepare_svd(lt_call *call, lt_error *error) {
  LT_TRY(read_problem(call, 1, 3, error));
  const problem *p = problem_of(call);
  lapack_int left = svd_job(call) == 'A' ? p->m : p->k, right = svd_job(call) == 'A' ? p->n : p->k,
             integers = 0;
  LT_REQUIRE(is_batch_of(call, call->outputs[0], p->m, left) && is_batch_of(call, call->outputs[1], p->k, 1),
             error);
  LT_REQUIRE(is_batch_of(call, call->outputs[2], right, p->n), error);
  double work = 0;
  if (p->k > 0)
    LAPACKE_dgesdd_work(LAPACK_COL_MAJOR, svd_job(call), p->m, p->n, NULL, p->m, NULL, NULL, p->m, NULL,
                        right, &work, -1, &integers);
  return reserve(call, (int64_t)p->m * (p->n + left) + p->k + (int64_t)right * p->n, work, 8 * p->k);
}

static void run_svd(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  bool full = svd_job(call) == 'A';
  matrix a = take_matrix(&scratch, p->m, p->n), u = take_matrix(&scratch, p->m, full ? p->m : p->k);
  matrix s = take_matrix(&scratch, p->k, 1), vh = take_matrix(&scratch, full ? p->n : p->k, p->n);
  double *work = take(&scratch, p->work, 1);
  if (!load(call, 0, tile, a)) return;
  if (p->k > 0 &&
      LAPACKE_dgesdd_work(LAPACK_COL_MAJOR, svd_job(call), p->m, p->n, a.copy, p->m, s.copy, u.copy, p->m,
                          vh.copy, (lapack_int)vh.leading, work, p->work, scratch) != 0)
    lt_call_fault(call, "it did not converge");
  store(call, 0, tile, u, p->k > 0 ? WHOLE : IDENTITY);
  store(call, 1, tile, s, WHOLE);
  store(call, 2, tile, vh, p->k > 0 ? WHOLE : IDENTITY);
}

/* svd(A) -> U [m, k], S [k], Vh [k, n]; or U [m, m] and Vh [n, n] */
static const lt_op svd_op = {"svd", prepare_svd, run_svd};

static lt_status prepare_qr(lt_call *call, lt_error *error) {
  LT_TRY(read_problem(call, 1, 2, error));
  const problem *p = problem_of(call);
  int64_t inner = size_from_end(call->outputs[0], 1);
  LT_REQUIRE(inner == p->k || inner == p->m, error);
  LT_REQUIRE(is_batch_of(call, call->outputs[0], p->m, inner) &&
                 is_batch_of(call, call->outputs[1], inner, p->n),
             error);
  double factoring = 0, forming = 0;
  if (p->k > 0) {
    LAPACKE_dgeqrf_work(LAPACK_COL_MAJOR, p->m, p->n, NULL, p->m, NULL, &factoring, -1);
    LAPACKE_dorgqr_work(LAPACK_COL_MAJOR, p->m, (lapack_int)inner, p->k, NULL, p->m, NULL, &forming, -1);
  }
  return reserve(call, p->m * lt_max(p->n, inner) + p->k, fmax(factoring, forming), 0);
}

static void run_qr(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  lapack_int inner = (lapack_int)size_from_end(call->outputs[0], 1);
  double *a = take(&scratch, p->m, lt_max(p->n, inner)), *scales = take(&scratch, p->k, 1);
  memset(a, 0, (size_t)(p->m * lt_max(p->n, inner)) * sizeof *a);
  if (!load(call, 0, tile, (matrix){a, p->m, p->n, p->m})) return;
  if (p->k > 0) LAPACKE_dgeqrf_work(LAPACK_COL_MAJOR, p->m, p->n, a, p->m, scales, scratch, p->work);
  store(call, 1, tile, (matrix){a, inner, p->n, p->m}, UPPER);
  if (p->k > 0) LAPACKE_dorgqr_work(LAPACK_COL_MAJOR, p->m, inner, p->k, a, p->m, scales, scratch, p->work);
  store(call, 0, tile, (matrix){a, p->m, inner, p->m}, p->k > 0 ? WHOLE : IDENTITY);
}

/* qr(A) -> Q [m, k], R [k, n]; or Q [m, m] and R [m, n] */
static const lt_op qr_op = {"qr", prepare_qr, run_qr};

static lt_status prepare_eigh(lt_call *call, lt_error *error) {
  LT_TRY(read_problem(call, 1, 2, error));
  const problem *p = problem_of(call);
  LT_REQUIRE(p->m == p->n && is_batch_of(call, call->outputs[0], p->n, 1), error);
  LT_REQUIRE(is_batch_of(call, call->outputs[1], p->n, p->n), error);
  double work = 0;
  lapack_int integers = 0;
  if (p->n > 0)
    LAPACKE_dsyevd_work(LAPACK_COL_MAJOR, 'V', 'L', p->n, NULL, p->n, NULL, &work, -1, &integers, -1);
  return reserve(call, (int64_t)p->n * (p->n + 1), work, integers);
}

static void run_eigh(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  matrix a = take_matrix(&scratch, p->n, p->n), values = take_matrix(&scratch, p->n, 1);
  double *work = take(&scratch, p->work, 1);
  if (p->n == 0 || !load(call, 0, tile, a)) return;
  if (LAPACKE_dsyevd_work(LAPACK_COL_MAJOR, 'V', 'L', p->n, a.copy, p->n, values.copy, work, p->work, scratch,
                          p->integer_work) != 0)
    lt_call_fault(call, "it did not converge");
  store(call, 0, tile, values, WHOLE);
  store(call, 1, tile, a, WHOLE);
}

/* eigh(A) -> eigenvalues [n], rising, and eigenvectors [n, n] in columns; from the lower triangle */
static const lt_op eigh_op = {"eigh", prepare_eigh, run_eigh};

static lt_status prepare_cholesky(lt_call *call, lt_error *error) {
  LT_TRY(read_problem(call, 1, 1, error));
  const problem *p = problem_of(call);
  LT_REQUIRE(p->m == p->n && is_batch_of(call, call->outputs[0], p->n, p->n), error);
  return reserve(call, (int64_t)p->n * p->n, 0, 0);
}

static void run_cholesky(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  matrix a = take_matrix(&scratch, p->n, p->n);
  if (p->n == 0 || !load(call, 0, tile, a)) return;
  if (LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'L', p->n, a.copy, p->n) != 0)
    lt_call_fault(call, "the matrix is not positive definite");
  store(call, 0, tile, a, LOWER);
}

/* cholesky(A) -> L [n, n], with L L' = A; from the lower triangle */
static const lt_op cholesky_op = {"cholesky", prepare_cholesky, run_cholesky};

static lapack_int right_sides(const lt_call *call) {
  return (lapack_int)size_from_end(call->inputs[1], 1);
}

static lt_status read_equations(lt_call *call, lt_error *error) {
  LT_TRY(read_problem(call, 2, 1, error));
  int64_t columns = size_from_end(call->inputs[1], 1);
  LT_REQUIRE(is_batch_of(call, call->inputs[1], problem_of(call)->m, columns), error);
  LT_REQUIRE(is_batch_of(call, call->outputs[0], problem_of(call)->n, columns), error);
  if (lt_tensor_count(call->outputs[0]) == 0) call->tiles[0] = 0;
  return LT_OK;
}

static lt_status prepare_solve(lt_call *call, lt_error *error) {
  LT_TRY(read_equations(call, error));
  const problem *p = problem_of(call);
  LT_REQUIRE(p->m == p->n, error);
  return reserve(call, (int64_t)p->n * (p->n + right_sides(call)), 0, p->n);
}

static void run_solve(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  matrix a = take_matrix(&scratch, p->n, p->n), b = take_matrix(&scratch, p->n, right_sides(call));
  if (!load(call, 0, tile, a) || !load(call, 1, tile, b)) return;
  if (LAPACKE_dgesv_work(LAPACK_COL_MAJOR, p->n, right_sides(call), a.copy, p->n, scratch, b.copy, p->n) != 0)
    lt_call_fault(call, "the matrix is singular");
  store(call, 0, tile, b, WHOLE);
}

/* solve(A, B [n, r]) -> X [n, r], with A X = B */
static const lt_op solve_op = {"solve", prepare_solve, run_solve};

static lt_status prepare_lstsq(lt_call *call, lt_error *error) {
  LT_TRY(read_equations(call, error));
  const problem *p = problem_of(call);
  lapack_int longer = (lapack_int)lt_max(p->m, p->n), rank = 0, integers = 0;
  double work = 0;
  if (p->k > 0 && right_sides(call) > 0)
    LAPACKE_dgelsd_work(LAPACK_COL_MAJOR, p->m, p->n, right_sides(call), NULL, p->m, NULL, longer, NULL, 0,
                        &rank, &work, -1, &integers);
  return reserve(call, (int64_t)p->m * p->n + (int64_t)longer * right_sides(call) + p->k, work, integers);
}

static void run_lstsq(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const problem *p = problem_of(call);
  lapack_int longer = (lapack_int)lt_max(p->m, p->n), columns = right_sides(call), rank = 0;
  matrix a = take_matrix(&scratch, p->m, p->n);
  double *b = take(&scratch, longer, columns), *singular = take(&scratch, p->k, 1),
         *work = take(&scratch, p->work, 1);
  memset(b, 0, (size_t)longer * (size_t)columns * sizeof *b);
  if (!load(call, 0, tile, a) || !load(call, 1, tile, (matrix){b, p->m, columns, longer})) return;
  /* A singular value within float32's rounding of the input counts as 0. */
  double cutoff = (double)FLT_EPSILON * longer;
  if (p->k > 0 && LAPACKE_dgelsd_work(LAPACK_COL_MAJOR, p->m, p->n, columns, a.copy, p->m, b, longer,
                                      singular, cutoff, &rank, work, p->work, scratch) != 0)
    lt_call_fault(call, "it did not converge");
  store(call, 0, tile, (matrix){b, p->n, columns, longer}, WHOLE);
}

/* lstsq(A, B [m, r]) -> X [n, r]: the smallest of those that minimize |A X - B| */
static const lt_op lstsq_op = {"lstsq", prepare_lstsq, run_lstsq};

const lt_op *const lt_lapack_ops[] = {&svd_op, &qr_op, &eigh_op, &cholesky_op, &solve_op, &lstsq_op, NULL};
