/* The runtime: what one Lua state's tensors share. It is kept in the registry, so there are no globals. */
#include "bind/bind.h"

#include <stdlib.h>

#define RUNTIME "lunatensor.runtime"
#define RUNTIME_CLASS "lunatensor.Runtime"

typedef struct {
  lt_heap *heap;
  lt_cpu cpu;
} runtime;

static runtime *runtime_of(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, RUNTIME);
  runtime *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!self->heap) lt_bind_raise(L, "the Lua state is closing");
  return self;
}

lt_heap *lt_bind_heap(lua_State *L) {
  return runtime_of(L)->heap;
}

const lt_cpu *lt_bind_cpu(lua_State *L) {
  return &runtime_of(L)->cpu;
}

void lt_bind_make_room(lua_State *L, size_t bytes) {
  (void)L, (void)bytes;
}

static int close_runtime(lua_State *L) {
  runtime *self = luaL_checkudata(L, 1, RUNTIME_CLASS);
  lt_heap_release(self->heap);
  self->heap = NULL;
  return 0;
}

static int now(lua_State *L) {
  lua_pushnumber(L, lt_clock());
  return 1;
}

void lt_open_runtime(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}}, functions[] = {{"clock", now}, {NULL, NULL}};
  lt_lua_set_functions(L, functions);
  lua_getfield(L, LUA_REGISTRYINDEX, RUNTIME);
  bool open = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (open) return;
  lt_lua_define_class(L, RUNTIME_CLASS, none, close_runtime);
  runtime *self = lt_lua_new_object(L, RUNTIME_CLASS, sizeof *self);
  lt_error error;
  lt_bind_check(L, lt_cpu_detect(&self->cpu, getenv("LUNATENSOR_ISA"), &error), &error);
  self->heap = lt_heap_new();
  if (!self->heap) lt_bind_raise(L, "out of memory");
  lua_setfield(L, LUA_REGISTRYINDEX, RUNTIME);
}
