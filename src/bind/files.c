#include "bind/bind.h"

void lt_open_files(lua_State *L) {
  (void)L;
}
