#include "bind/bind.h"

void lt_open_tokenizer(lua_State *L) {
  (void)L;
}
