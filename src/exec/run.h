/* A run: one execution of a program or an op, which can stop at a deadline and go on later. It holds the
   prepared calls, its position in them, and a reference to all the memory that they use. */
#ifndef LT_EXEC_RUN_H
#define LT_EXEC_RUN_H

#include "exec/pages.h"
#include "exec/runtime.h"
#include "ops/op.h"
#include "tensor/storage.h"

typedef struct {
  const lt_op *op;
  lt_call call;
  double seconds;
} lt_step;

/* How many of each thing a run has. */
typedef struct {
  size_t steps, tensors, operands, integers, reals, storages;
} lt_run_counts;

typedef struct {
  lt_runtime *runtime;
  lt_run_counts counts;

  /* Whoever makes the run fills these in, with lt_run_add for the steps. The run releases the storages. */
  lt_step *steps;
  lt_tensor *tensors;
  const lt_tensor **operands;
  int64_t *integers;
  double *reals;
  lt_storage **storages;
  lt_block blocks[LT_BLOCK_KINDS];

  lt_new_pages pages; /* of the blocks and storages, to prefault before the first step */
  double touch_until;
  atomic_bool touching; /* the background thread is still prefaulting them */

  size_t step;
  int phase, threads;
  bool uses_pool; /* some phase has tiles to share */
  int64_t tile;
  int64_t collectives; /* those that it has finished */
  bool posted;         /* this tile's messages have been sent, and it awaits the others' */
  char *scratch;
  size_t scratch_stride;
  lt_fault fault;

  atomic_bool stop;
  int64_t driver_process; /* 0 unless a thread is driving it in the background */
  pthread_t driver;
} lt_run;

lt_status lt_run_new(lt_runtime *runtime, lt_run_counts counts, lt_run **run, lt_error *error);

/* Prepares step `index` from the operands and attributes in `call`. */
lt_status lt_run_add(lt_run *run, size_t index, const lt_op *op, const lt_call *call, lt_error *error);

/* Takes the scratch memory. After this only a fault in the data can stop the run. */
lt_status lt_run_start(lt_run *run, lt_error *error);

/* Works until the end or the deadline. Even if that has passed it runs a tile, or has a page prefaulted. With
   `background`, another thread carries on until the next call or the next collective. */
lt_status lt_run_advance(lt_run *run, double deadline, bool background, bool *finished, lt_error *error);

/* Cancels it if it is unfinished. */
void lt_run_free(lt_run *run);

#endif
