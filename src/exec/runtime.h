/* What the runs of one Lua state share. Only the thread that owns the state calls these functions. */
#ifndef LT_EXEC_RUNTIME_H
#define LT_EXEC_RUNTIME_H

#include "base/cpu.h"
#include "base/pool.h"
#include "base/transport.h"

/* A run's working memory, which goes back to the runtime for the next run. */
typedef struct {
  char *data;
  size_t bytes;
} lt_block;

typedef enum { LT_ARENA, LT_SCRATCH, LT_BLOCK_KINDS } lt_block_kind;

typedef struct {
  int references;
  lt_heap *heap;
  lt_pool *pool;
  lt_cpu cpu;
  lt_transport *transport; /* NULL outside an MPI job */
  lt_block spares[LT_BLOCK_KINDS];
  size_t blis_bytes; /* charged to the heap for what BLIS keeps */
} lt_runtime;

/* Reads LUNATENSOR_ISA and LUNATENSOR_THREADS. */
lt_status lt_runtime_new(lt_runtime **runtime, lt_error *error);
void lt_runtime_release(lt_runtime *runtime);

lt_status lt_runtime_take(lt_runtime *runtime, lt_block_kind kind, size_t bytes, lt_block *block,
                          lt_error *error);
void lt_runtime_give_back(lt_runtime *runtime, lt_block_kind kind, lt_block block);

/* Frees the spare blocks. */
void lt_runtime_trim(lt_runtime *runtime);

/* BLIS aborts if it cannot have its own buffers, so room for them is set aside before it is called. */
lt_status lt_runtime_reserve_blis(lt_runtime *runtime, lt_error *error);

/* Fails if the system would refuse BLIS those buffers now. BLIS allocates on first use in each thread, and
   does not tell whether it has, so this is asked before each batch of its tiles. */
lt_status lt_runtime_probe_blis(const lt_runtime *runtime, lt_error *error);

#endif
