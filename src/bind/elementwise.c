/* What Lua needs to write programs for the elementwise op. */
#include "kernels/elementwise.h"
#include "bind/bind.h"

void lt_open_elementwise(lua_State *L) {
  lua_createtable(L, 0, LT_FUNCTION_COUNT);
  for (int function = 0; function < LT_FUNCTION_COUNT; function++) {
    lua_pushinteger(L, function);
    lua_setfield(L, -2, lt_function_names[function]);
  }
  lua_setfield(L, -2, "elementwise_functions");
}
