/* Run handles, and the one-instruction run of an eager op. */
#include "bind/objects.h"

#define RUN "lunatensor.Run"

lt_run **lt_bind_new_run(lua_State *L) {
  return lt_lua_new_object(L, RUN, sizeof(lt_run *));
}

static lt_run *check_run(lua_State *L) {
  lt_run **run = luaL_checkudata(L, 1, RUN);
  if (!*run) lt_bind_raise(L, "the run is closed");
  return *run;
}

static int close_run(lua_State *L) {
  lt_run **handle = luaL_checkudata(L, 1, RUN), *run = *handle;
  *handle = NULL;
  lt_run_free(run);
  return 0;
}

/* run:advance(deadline, background): whether it has finished; or nil, a message and the faulty step. */
static int advance(lua_State *L) {
  lt_run *run = check_run(L);
  lt_error error;
  bool finished = false;
  if (lt_run_advance(run, luaL_checknumber(L, 2), lua_toboolean(L, 3), &finished, &error) == LT_OK) {
    lua_pushboolean(L, finished);
    return 1;
  }
  size_t step = run->step;
  lua_pushnil(L);
  lua_pushstring(L, error.message);
  lua_pushinteger(L, (lua_Integer)step + 1);
  return 3;
}

static double bytes_touched(const lt_tensor *const *operands, int count) {
  double total = 0;
  for (int i = 0; i < count; i++) {
    if (!operands[i]) continue;
    double bytes = (double)lt_dtype_size(operands[i]->dtype);
    for (int axis = 0; axis < operands[i]->rank; axis++)
      if (operands[i]->strides[axis] > 0) bytes *= (double)operands[i]->shape[axis];
    total += bytes;
  }
  return total;
}

/* run:cost(step): its seconds so far, its floating-point operations, and the bytes of its operands. */
static int cost(lua_State *L) {
  const lt_run *run = check_run(L);
  lua_Integer index = luaL_checkinteger(L, 2);
  luaL_argcheck(L, index >= 1 && (size_t)index <= run->counts.steps && !run->driver_process, 2,
                "out of range");
  const lt_step *step = &run->steps[index - 1];
  lua_pushnumber(L, step->seconds);
  lua_pushnumber(L, step->call.flops);
  lua_pushnumber(L, bytes_touched(step->call.inputs, step->call.input_count) +
                        bytes_touched(step->call.outputs, step->call.output_count));
  return 3;
}

/* Takes the natives of the list at `index` as the run's operands from `first` on. False stands for none. */
static void take_operands(lua_State *L, int index, lt_run *run, size_t first, bool written) {
  for (size_t i = 0; i < lt_lua_length(L, index); i++) {
    lua_rawgeti(L, index, (lua_Integer)i + 1);
    run->operands[first + i] = NULL;
    if (written || lua_toboolean(L, -1)) {
      const lt_native *native = lt_bind_native(L, -1);
      if (written) native->storage->clean_mapping = false;
      run->storages[first + i] = lt_storage_retain(native->storage);
      run->tensors[first + i] = native->tensor;
      run->operands[first + i] = &run->tensors[first + i];
    }
    lua_pop(L, 1);
  }
}

static lt_status start_op(lua_State *L, const void *op, lt_run **handle, lt_error *error) {
  size_t inputs = lt_lua_length(L, 2), outputs = lt_lua_length(L, 3), operands = inputs + outputs;
  lt_run_counts counts = {1, operands, operands, lt_lua_length(L, 4), lt_lua_length(L, 5), operands};
  LT_TRY(lt_run_new(lt_bind_runtime(L), counts, handle, error));
  lt_run *run = *handle;
  take_operands(L, 2, run, 0, false);
  take_operands(L, 3, run, inputs, true);
  for (size_t i = 0; i < counts.integers; i++) run->integers[i] = lt_bind_integer_at(L, 4, i + 1);
  for (size_t i = 0; i < counts.reals; i++) {
    lua_rawgeti(L, 5, (lua_Integer)i + 1);
    run->reals[i] = luaL_checknumber(L, -1);
    lua_pop(L, 1);
  }
  lt_call call = {.inputs = run->operands,
                  .outputs = run->operands + inputs,
                  .integers = run->integers,
                  .reals = run->reals,
                  .input_count = (int)inputs,
                  .output_count = (int)outputs,
                  .integer_count = (int)counts.integers,
                  .real_count = (int)counts.reals};
  LT_TRY(lt_run_add(run, 0, op, &call, error));
  return lt_run_start(run, error);
}

lt_status lt_bind_start(lua_State *L, lt_starter start, const void *subject, lt_run **handle,
                        lt_error *error) {
  for (bool retried = false;; retried = true) {
    lt_status status = start(L, subject, handle, error);
    if (status == LT_OK) return status;
    lt_run_free(*handle);
    *handle = NULL;
    if (status != LT_NO_MEMORY || retried || !lt_bind_reclaim(L)) return status;
  }
}

const lt_op *lt_bind_op(lua_State *L, const char *name) {
  const lt_op *op = lt_op_find(name);
  if (op) return op;
  lua_pushfstring(L, LT_ADDED_OP, name);
  lua_rawget(L, LUA_REGISTRYINDEX);
  op = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!op) lt_bind_raise(L, "there is no op '%s'", name);
  return op;
}

/* start_op(name, inputs, outputs, integers, reals) */
static int new_op_run(lua_State *L) {
  const lt_op *op = lt_bind_op(L, luaL_checkstring(L, 1));
  for (int index = 2; index <= 5; index++) luaL_checktype(L, index, LUA_TTABLE);
  lt_error error;
  lt_bind_check(L, lt_bind_start(L, start_op, op, lt_bind_new_run(L), &error), &error);
  return 1;
}

void lt_open_run(lua_State *L) {
  static const luaL_Reg methods[] = {{"advance", advance}, {"cost", cost}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"start_op", new_op_run}, {NULL, NULL}};
  lt_lua_define_class(L, RUN, methods, close_run);
  lt_lua_set_functions(L, functions);
}
