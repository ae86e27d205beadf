/* lunatensor.lapack: loading it adds its ops to those that the core can run. */
#include "bind/objects.h"
#include "lapack/ops.h"

LT_EXPORT int luaopen_lunatensor_lapack(lua_State *L) {
  for (const lt_op *const *op = lt_lapack_ops; *op; op++) {
    lua_pushfstring(L, LT_ADDED_OP, (*op)->name);
    lua_pushlightuserdata(L, (void *)*op);
    lua_rawset(L, LUA_REGISTRYINDEX);
  }
  return 0;
}
