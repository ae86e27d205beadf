/* The one door to Lua's C API. What differs between Lua 5.4, 5.5 and LuaJIT stands only here. On LuaJIT,
 * lua_getfield and the like return nothing, and an integer beyond 2^53 is rounded when it is pushed. */
#ifndef LT_BIND_LUA_API_H
#define LT_BIND_LUA_API_H

#include <lauxlib.h>
#include <lua.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if LUA_VERSION_NUM == 501
#include <luajit.h> /* Plain Lua 5.1 cannot yield across pcall, which jobs need. */
#define LT_LUAJIT 1
#elif LUA_VERSION_NUM >= 504
#define LT_LUAJIT 0
#else
#error "lunatensor needs Lua 5.4, Lua 5.5 or LuaJIT 2.1"
#endif

#ifdef _WIN32
#define LT_EXPORT __declspec(dllexport)
#else
#define LT_EXPORT __attribute__((visibility("default")))
#endif

#if LT_LUAJIT
#define lua_rawlen lua_objlen
#define lua_newuserdatauv(L, bytes, values) lua_newuserdata(L, bytes)
#define luaL_checkversion(L) ((void)(L))
#endif

static inline size_t lt_lua_length(lua_State *L, int index) {
  return lua_rawlen(L, index);
}

static inline int lt_lua_absolute(lua_State *L, int index) {
  return index > 0 || index <= LUA_REGISTRYINDEX ? index : lua_gettop(L) + index + 1;
}

/* False unless the value is a number with an integer value. */
static inline bool lt_lua_to_integer(lua_State *L, int index, int64_t *integer) {
  *integer = 0;
  if (lua_type(L, index) != LUA_TNUMBER) return false;
#if LT_LUAJIT
  double number = lua_tonumber(L, index);
  if (!(number >= -0x1p63 && number < 0x1p63) || (double)(int64_t)number != number) return false;
  *integer = (int64_t)number;
  return true;
#else
  int exact = 0;
  *integer = lua_tointegerx(L, index, &exact);
  return exact;
#endif
}

#if LT_LUAJIT
/* LuaJIT's own would take 1.5 for 1. */
static inline lua_Integer lt_lua_check_integer(lua_State *L, int index) {
  int64_t integer = 0;
  luaL_checknumber(L, index);
  luaL_argcheck(L, lt_lua_to_integer(L, index, &integer), index, "number has no integer representation");
  return integer;
}
#define luaL_checkinteger lt_lua_check_integer
#endif

/* Pushes the number that `text` spells, an integer if it is written as one, under any locale. */
static inline bool lt_lua_push_numeral(lua_State *L, const char *text) {
#if LT_LUAJIT
  int valid = 0;
  lua_pushstring(L, text);
  double number = lua_tonumberx(L, -1, &valid);
  lua_pop(L, 1);
  if (valid) lua_pushnumber(L, number);
  return valid;
#else
  return lua_stringtonumber(L, text) != 0;
#endif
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

/* Keeps the chunk on top of the stack from LuaJIT's compiler on x86-64: see util/luajit/interpreter.lua. */
static inline void lt_lua_keep_interpreted(lua_State *L) {
#if LT_LUAJIT && defined(__x86_64__)
  luaJIT_setmode(L, -1, LUAJIT_MODE_ALLFUNC | LUAJIT_MODE_OFF);
#else
  (void)L;
#endif
}

/* Pushes package.preload. */
static inline void lt_lua_push_preloads(lua_State *L) {
#if LT_LUAJIT
  luaL_findtable(L, LUA_REGISTRYINDEX, "_PRELOAD", 0);
#else
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
#endif
}

/* False if the host has stopped the collector, and inside a finalizer. */
static inline bool lt_lua_may_collect(lua_State *L) {
  return lua_gc(L, LUA_GCISRUNNING, 0) == 1;
}

#endif
