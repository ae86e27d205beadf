/* What an op is in C. `prepare` checks the operands and counts the work; `run_tile` does one piece of it.

   The executor has checked that every operand lies inside its storage, and nothing else: `prepare` must
   refuse any count, dtype, shape, stride or attribute that would take `run_tile` outside an operand. It reads
   no element, since earlier instructions have not run yet. Outputs are allocated, and uninitialised.

   Tiles of one phase run in any order, on any thread; a phase starts when the one before has ended. Tiles
   follow from shapes alone, so results don't depend on the number of threads. A run can only stop between
   tiles, so a tile should take between some microseconds and half a millisecond. */
#ifndef LT_OPS_OP_H
#define LT_OPS_OP_H

#include "base/cpu.h"
#include "base/sizes.h"
#include "base/status.h"
#include "base/transport.h"
#include "tensor/tensor.h"

#include <stdatomic.h>

enum { LT_MAX_PHASES = 16, LT_PLAN_BYTES = 256 };

/* The first failure that a run's tiles found in the data. */
typedef struct {
  atomic_bool raised;
  lt_error error;
} lt_fault;

typedef struct lt_call {
  /* From the executor. */
  const lt_cpu *cpu;
  lt_transport *transport;        /* NULL outside an MPI job */
  const lt_tensor *const *inputs; /* an optional operand that was left out is NULL */
  const lt_tensor *const *outputs;
  const int64_t *integers;
  const double *reals;
  int input_count, output_count, integer_count, real_count;
  lt_fault *fault;
  void *shared; /* `shared_bytes` that last through the phases; set after `prepare` */

  /* From `prepare`, which finds them zeroed. */
  int64_t tiles[LT_MAX_PHASES];
  size_t shared_bytes;
  size_t scratch_bytes; /* for each tile; uninitialised, and aligned to 64 like `shared` */
  double flops;         /* for profiles */
  bool uses_blis;       /* its memory then counts against the limit */
  /* Set by a collective. Its tiles run in order on the caller's thread, each after the round that this gives.
   */
  lt_round (*round)(const struct lt_call *call, int64_t tile);
  _Alignas(16) unsigned char plan[LT_PLAN_BYTES]; /* whatever else `run_tile` needs, as the op's own struct */
} lt_call;

typedef struct {
  const char *name;
  lt_status (*prepare)(lt_call *call, lt_error *error); /* the executor puts the name before the message */
  void (*run_tile)(const lt_call *call, int phase, int64_t tile, void *scratch);
} lt_op;

/* NULL if there is none. */
const lt_op *lt_op_find(const char *name);

/* Each list ends with NULL. */
extern const lt_op *const lt_general_ops[];
extern const lt_op *const lt_product_ops[];
extern const lt_op *const lt_transformer_ops[];
extern const lt_op *const lt_collective_ops[];

/* For a tile that meets a bad value, such as an index out of range. The run ends with this phase. */
void lt_call_fault(const lt_call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Checks the counts. Bit i of `optional` lets input i be NULL; outputs never are. */
lt_status lt_expect_operands(const lt_call *call, int inputs, unsigned optional, int outputs,
                             lt_error *error);
lt_status lt_expect_attributes(const lt_call *call, int integers, int reals, lt_error *error);

/* Returns a failure unless `condition` holds. Lua's shape rules give users the friendly message. */
#define LT_REQUIRE(condition, error)                                                                         \
  do {                                                                                                       \
    if (!(condition)) return lt_fail(error, LT_INVALID, "the operands fail the check %s", #condition);       \
  } while (0)

bool lt_same_shape(const lt_tensor *a, const lt_tensor *b);

/* Whether it is dense, of that dtype, and has that many elements. */
bool lt_is_dense(const lt_tensor *tensor, lt_dtype dtype, int64_t count);

/* A tensor seen as [count, width]: all axes but the last, then the last. */
typedef struct {
  void *data;
  int64_t count, width, stride;
} lt_rows;

/* False unless it has that dtype and an axis, each row is dense, and the rows are evenly spaced. */
bool lt_as_rows(const lt_tensor *tensor, lt_dtype dtype, lt_rows *rows);

#endif
