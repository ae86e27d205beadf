/* Registers the static library with a Lua state. A file is compiled when it is first required. */
#include "bind/bind.h"
#include "bind/lunatensor.h"
#include "bind/static/files.h"

static int load_file(lua_State *L) {
  const lt_lua_file *file = &lt_lua_files[lua_tointeger(L, lua_upvalueindex(1))];
  if (luaL_loadbuffer(L, file->text, file->length, file->chunk_name) != 0) return lua_error(L);
  lt_lua_keep_interpreted(L);
  lua_call(L, 0, 1);
  return 1;
}

static int preload(lua_State *L) {
  lt_lua_push_preloads(L);
  for (lua_Integer i = 0; lt_lua_files[i].module; i++) {
    lua_pushinteger(L, i);
    lua_pushcclosure(L, load_file, 1);
    lua_setfield(L, -2, lt_lua_files[i].module);
  }
  lua_pushcfunction(L, luaopen_lunatensor_core);
  lua_setfield(L, -2, "lunatensor.core");
  return 0;
}

LT_EXPORT int lunatensor_preload(lua_State *L) {
  lua_pushcfunction(L, preload);
  return lua_pcall(L, 0, 0, 0);
}
