/* The one door to Lua's C API. Calls newer than Lua 5.1 stand only here, so a port to LuaJIT changes one
 * file. */
#ifndef LT_BIND_LUA_API_H
#define LT_BIND_LUA_API_H

#include <lauxlib.h>
#include <lua.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define LT_EXPORT __attribute__((visibility("default")))

static inline size_t lt_lua_length(lua_State *L, int index) {
  return lua_rawlen(L, index);
}

static inline int lt_lua_absolute(lua_State *L, int index) {
  return lua_absindex(L, index);
}

/* False unless the value is a number with an integer value. */
static inline bool lt_lua_to_integer(lua_State *L, int index, int64_t *integer) {
  int exact = 0;
  *integer = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &exact) : 0;
  return exact;
}

/* Pushes the number that `text` spells, an integer if it is written as one, under any locale. */
static inline bool lt_lua_push_numeral(lua_State *L, const char *text) {
  return lua_stringtonumber(L, text) != 0;
}

/* Adds functions to the table on top of the stack. */
static inline void lt_lua_set_functions(lua_State *L, const luaL_Reg *functions) {
  luaL_setfuncs(L, functions, 0);
}

/* Registers a class of userdata. `close`, which must be idempotent, is also its finalizer. */
static inline void lt_lua_define_class(lua_State *L, const char *name, const luaL_Reg *methods,
                                       lua_CFunction close) {
  if (luaL_newmetatable(L, name)) {
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_pushcfunction(L, close);
    lua_setfield(L, -2, "close");
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, close);
    lua_setfield(L, -2, "__gc");
    lua_pushcfunction(L, close);
    lua_setfield(L, -2, "__close");
    lua_pushstring(L, name);
    lua_setfield(L, -2, "__metatable");
  }
  lua_pop(L, 1);
}

/* Pushes a zeroed userdata of that class. Open its resource afterwards, so that an error leaks nothing. */
static inline void *lt_lua_new_object(lua_State *L, const char *class_name, size_t bytes) {
  void *object = memset(lua_newuserdatauv(L, bytes, 0), 0, bytes);
  luaL_setmetatable(L, class_name);
  return object;
}

/* NULL unless the value is a userdata of that class. */
static inline void *lt_lua_test_object(lua_State *L, int index, const char *class_name) {
  return luaL_testudata(L, index, class_name);
}

/* Pushes a block that the collector frees. */
static inline void *lt_lua_new_block(lua_State *L, size_t bytes) {
  return lua_newuserdatauv(L, bytes, 0);
}

/* Pushes package.preload. */
static inline void lt_lua_push_preloads(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
}

/* False if the host has stopped the collector, and inside a finalizer. */
static inline bool lt_lua_may_collect(lua_State *L) {
  return lua_gc(L, LUA_GCISRUNNING, 0) == 1;
}

#endif
