/* What util/compat.lua cannot write in the Lua of every host. */
#include <limits.h>

#include "bind/bind.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors' files are read in place");

/* nginx's `coroutine` table has no isyieldable. */
static int can_yield(lua_State *L) {
  lua_pushboolean(L, lua_isyieldable(L));
  return 1;
}

/* pack_float(number, size): its 4 or 8 bytes, little-endian. */
static int pack_float(lua_State *L) {
  double wide = luaL_checknumber(L, 1);
  float narrow = (float)wide;
  if (luaL_checkinteger(L, 2) == sizeof narrow)
    lua_pushlstring(L, (const char *)&narrow, sizeof narrow);
  else
    lua_pushlstring(L, (const char *)&wide, sizeof wide);
  return 1;
}

static int unpack_float(lua_State *L) {
  size_t size = 0;
  const char *bytes = luaL_checklstring(L, 1, &size);
  double wide = 0;
  float narrow = 0;
  luaL_argcheck(L, size == sizeof narrow || size == sizeof wide, 1, "not 4 or 8 bytes");
  memcpy(size == sizeof narrow ? (void *)&narrow : (void *)&wide, bytes, size);
  lua_pushnumber(L, size == sizeof narrow ? narrow : wide);
  return 1;
}

/* repeated(value, count): a list that has its whole size from the start. One that grows is moved at each
   doubling, which is most of the cost of a short list. */
static int repeated(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 2);
  luaL_argcheck(L, count >= 0 && count <= INT_MAX, 2, "not a list's length");
  lua_createtable(L, (int)count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushvalue(L, 1);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

void lt_open_compat(lua_State *L) {
  static const luaL_Reg functions[] = {{"can_yield", can_yield},
                                       {"pack_float", pack_float},
                                       {"unpack_float", unpack_float},
                                       {"repeated", repeated},
                                       {NULL, NULL}};
  lt_lua_set_functions(L, functions);
}
