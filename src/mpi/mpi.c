/* lunatensor.mpi. It is private, and apart from the core because merely loading an MPI takes over signals. */
#include "bind/lua_api.h"
#include "mpi/process.h"

#include <unistd.h>

static void set_integer(lua_State *L, const char *name, int64_t value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

/* The rounds that this process has taken part in, and the bytes that it has sent. */
static int traffic(lua_State *L) {
  const lt_channel *channel = lua_touserdata(L, lua_upvalueindex(1));
  lua_pushinteger(L, channel->rounds);
  lua_pushinteger(L, channel->bytes_sent);
  return 2;
}

/* join(patience): an lt.MpiWorld, or nil and a message. */
static int join(lua_State *L) {
  lt_channel *channel = NULL;
  lt_error error;
  if (lt_process_join(luaL_checknumber(L, 1), &channel, &error) != LT_OK) {
    lua_pushnil(L);
    lua_pushstring(L, error.message);
    return 2;
  }
  lua_newtable(L);
  set_integer(L, "rank", channel->transport.rank);
  set_integer(L, "size", channel->transport.size);
  set_integer(L, "processors", sysconf(_SC_NPROCESSORS_ONLN));
  set_integer(L, "neighbours", channel->neighbours);
  lua_pushlightuserdata(L, &channel->transport);
  lua_setfield(L, -2, "transport");
  lua_pushlightuserdata(L, channel);
  lua_pushcclosure(L, traffic, 1);
  lua_setfield(L, -2, "traffic");
  return 1;
}

LT_EXPORT int luaopen_lunatensor_mpi(lua_State *L) {
  static const luaL_Reg functions[] = {{"join", join}, {NULL, NULL}};
  lua_newtable(L);
  lt_lua_set_functions(L, functions);
  return 1;
}
