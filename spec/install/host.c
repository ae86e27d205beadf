/* The least host of the installed static library. It has no search path, and runs the code that it is given.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <lunatensor.h>

int main(int count, char **arguments) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  int failed = count != 2 || lunatensor_preload(L) != LUA_OK || luaL_dostring(L, arguments[1]);
  if (failed) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  return failed;
}
