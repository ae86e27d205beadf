/* The library as one file: `require("lunatensor")` finds this, which has the Lua files inside. */
#include "bind/bind.h"
#include "bind/lunatensor.h"

LT_EXPORT int luaopen_lunatensor(lua_State *L) {
  luaL_checkversion(L);
  if (lunatensor_preload(L) != 0) return lua_error(L);
  lt_lua_push_preloads(L);
  lua_getfield(L, -1, "lunatensor");
  lua_call(L, 0, 1);
  return 1;
}
