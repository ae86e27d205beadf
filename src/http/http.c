/* lunatensor.http: requests and checksums for the Hub client. It is private, and apart from the core so that
 * a host which never downloads needs neither libcurl nor Nettle. */
#include "http/http.h"

LT_EXPORT int luaopen_lunatensor_http(lua_State *L) {
  lua_newtable(L);
  lt_open_client(L);
  lt_open_digest(L);
  return 1;
}
