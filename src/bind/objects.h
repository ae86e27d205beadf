/* The userdata behind tensors and runs. */
#ifndef LT_BIND_OBJECTS_H
#define LT_BIND_OBJECTS_H

#include "bind/bind.h"
#include "exec/run.h"

typedef struct {
  lt_storage *storage; /* NULL once closed */
  lt_tensor tensor;
} lt_native;

lt_runtime *lt_bind_runtime(lua_State *L);

/* Collects garbage and frees spare memory. True if that freed anything, so a failed allocation may be
 * retried. */
bool lt_bind_reclaim(lua_State *L);

/* Pushes a closed one, for the caller to fill in. */
lt_native *lt_bind_new_native(lua_State *L);

/* Raises unless the value is an open one. */
lt_native *lt_bind_native(lua_State *L, int index);

/* Pushes a closed run handle, and returns where its run goes. */
lt_run **lt_bind_new_run(lua_State *L);

/* Calls `start`, which makes a run of `subject`; if memory was short, once more after a collection. */
typedef lt_status (*lt_starter)(lua_State *L, const void *subject, lt_run **handle, lt_error *error);
lt_status lt_bind_start(lua_State *L, lt_starter start, const void *subject, lt_run **handle,
                        lt_error *error);

/* Item `position`, from 1, of the list at `index`. Raises unless it is an integer. */
int64_t lt_bind_integer_at(lua_State *L, int index, size_t position);

/* An optional module adds an op by putting its address in the Lua registry, under this format and its name.
 */
#define LT_ADDED_OP "lunatensor.op.%s"

/* The core's op of that name, or one that a module has added. Raises if there is none. */
const lt_op *lt_bind_op(lua_State *L, const char *name);

#endif
