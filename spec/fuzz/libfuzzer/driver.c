/* Hands libFuzzer's inputs to the Lua file named by FUZZ_TARGET. That returns { seeds, run }, and `run`
   raises when it finds a fault. The readers are thus reached as users reach them. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void must_succeed(lua_State *L, int status) {
  if (status == LUA_OK) return;
  (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
  abort();
}

/* The state, with the target's `run` on top of its stack. */
static lua_State *target(void) {
  static lua_State *L;
  if (L) return L;
  L = luaL_newstate();
  luaL_openlibs(L);
  must_succeed(L, luaL_dofile(L, getenv("FUZZ_TARGET")));
  lua_settop(L, 1);
  lua_getfield(L, 1, "run");
  return L;
}

/* The module must be loaded before libFuzzer counts its edges. */
int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  (void)count, (void)arguments;
  target();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  lua_State *L = target();
  lua_pushvalue(L, -1);
  lua_pushlstring(L, (const char *)bytes, length);
  must_succeed(L, lua_pcall(L, 1, 0, 0));
  return 0;
}
