/* lunatensor.core. It is private: the library's Lua is its only caller. */
#include "bind/bind.h"

LT_EXPORT int luaopen_lunatensor_core(lua_State *L) {
  luaL_checkversion(L);
  lua_newtable(L);
  lt_open_compat(L);
  lt_open_errors(L);
  lt_open_runtime(L);
  lt_open_native(L);
  lt_open_pointer(L);
  lt_open_run(L);
  lt_open_program(L);
  lt_open_files(L);
  lt_open_elementwise(L);
  lt_open_formats(L);
  lt_open_json(L);
  lt_open_encoding(L);
  lt_open_tokenizer(L);
  lt_open_grammar(L);
  return 1;
}
