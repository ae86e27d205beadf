/* A program: instructions over views of buffers, with every size an index into a table of expressions that is
   evaluated once a call. It is immutable, so any number of runs may share it. */
#ifndef LT_EXEC_PROGRAM_H
#define LT_EXEC_PROGRAM_H

#include "exec/run.h"

typedef enum {
  LT_SIZE_CONSTANT, /* `left` itself */
  LT_SIZE_ARGUMENT, /* the call's size number `left` */
  LT_SIZE_ADD,      /* this and the rest combine two earlier entries, with Lua's semantics */
  LT_SIZE_MUL,
  LT_SIZE_DIV,
  LT_SIZE_MOD,
  LT_SIZE_MIN,
  LT_SIZE_MAX
} lt_size_kind;

/* The records below are all int64_t, as Lua lists them. Indices count from 0. */
typedef struct {
  int64_t kind, left, right;
} lt_size_entry;

/* The first buffers are the call's own. The others live in the arena from instruction `first` to `last`, and
   come in the order of `first`. */
typedef struct {
  int64_t bytes, first, last;
} lt_buffer_entry;

/* `axes` starts `rank` sizes and then `rank` strides in the list of indices. `offset` is in elements. */
typedef struct {
  int64_t buffer, dtype, offset, rank, axes;
} lt_view_entry;

/* `operands` starts, in the list of indices, the inputs' views (-1 for none), the outputs' views, and the
   integers' sizes. `reals` starts its own in the list of reals. */
typedef struct {
  int64_t operands, inputs, outputs, integers, reals, real_count;
} lt_instruction;

typedef struct {
  lt_size_entry *sizes;
  lt_buffer_entry *buffers;
  lt_view_entry *views;
  lt_instruction *instructions;
  int64_t *indices;
  double *reals;
  const lt_op **ops; /* one an instruction */
  int64_t size_count, buffer_count, view_count, instruction_count, index_count, real_count;
  int64_t argument_count, external_count;
} lt_program;

/* One of the call's own buffers: from `data` to the end of the storage. */
typedef struct {
  lt_storage *storage;
  char *data;
} lt_external;

/* Checks that every index points at something. */
lt_status lt_program_check(const lt_program *program, lt_error *error);

/* The arena that these sizes need, and the most bytes in it that are live at once. */
lt_status lt_program_measure(const lt_program *program, lt_heap *heap, const int64_t *arguments,
                             size_t *arena, size_t *live, lt_error *error);

/* Makes a run and checks all of its instructions. Nothing has been written if it fails, but `*run` may be
 * set. */
lt_status lt_program_start(const lt_program *program, lt_runtime *runtime, const int64_t *arguments,
                           const lt_external *externals, lt_run **run, lt_error *error);

void lt_program_free(lt_program *program);

#endif
