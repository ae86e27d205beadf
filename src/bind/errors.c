/* Errors point at the user's line, however deep in the library they arise. */
#include "bind/bind.h"

#include <stdarg.h>
#include <stdlib.h>

#define LIBRARY_ROOT "lunatensor.root"

static bool is_in_library(lua_State *L, const char *source) {
  lua_getfield(L, LUA_REGISTRYINDEX, LIBRARY_ROOT);
  size_t length = 0;
  const char *root = lua_tolstring(L, -1, &length);
  lua_pop(L, 1);
  return root && strncmp(source, root, length) == 0;
}

/* is_library_function(f): whether it is written in one of the library's Lua files. */
static int is_library_function(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  lua_Debug function;
  lua_getinfo(L, ">S", &function);
  lua_pushboolean(L, is_in_library(L, function.source));
  return 1;
}

/* Pushes "file:line" for the innermost Lua function that is not the library's, or nil. */
static int where(lua_State *L) {
  lua_Debug frame;
  for (int level = 1; lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "S", &frame);
    if (is_in_library(L, frame.source)) continue;
    lua_getinfo(L, "l", &frame);
    if (frame.currentline <= 0) continue;
    lua_pushfstring(L, "%s:%d", frame.short_src, frame.currentline);
    return 1;
  }
  lua_pushnil(L);
  return 1;
}

/* mark_library(path): the caller is the library's file `path`, which tells where its other files are. */
static int mark_library(lua_State *L) {
  size_t suffix = strlen(luaL_checkstring(L, 1));
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame) || !lua_getinfo(L, "S", &frame) || strlen(frame.source) <= suffix) return 0;
  lua_pushlstring(L, frame.source, strlen(frame.source) - suffix);
  lua_setfield(L, LUA_REGISTRYINDEX, LIBRARY_ROOT);
  return 0;
}

void lt_bind_raise(lua_State *L, const char *format, ...) {
  luaL_checkstack(L, 4, NULL);
  where(L);
  bool located = !lua_isnil(L, -1);
  lua_pushstring(L, located ? ": " : "");
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_concat(L, located ? 3 : 2);
  lua_error(L);
  __builtin_unreachable();
}

void lt_bind_check(lua_State *L, lt_status status, const lt_error *error) {
  if (status != LT_OK) lt_bind_raise(L, "%s", error->message);
}

void lt_open_errors(lua_State *L) {
  static const luaL_Reg functions[] = {{"where", where},
                                       {"is_library_function", is_library_function},
                                       {"mark_library", mark_library},
                                       {NULL, NULL}};
  lt_lua_set_functions(L, functions);
}
