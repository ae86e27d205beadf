#include "bind/bind.h"

void lt_open_json(lua_State *L) {
  (void)L;
}
