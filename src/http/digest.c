/* The two checksums by which the Hub names its files. */
#include "http/http.h"

#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#define DIGEST_CLASS "lunatensor.Digest"

typedef struct {
  const struct nettle_hash *hash;
  union {
    struct sha1_ctx sha1;
    struct sha256_ctx sha256;
  } state;
} digest;

static int new_digest(lua_State *L) {
  static const char *const names[] = {"sha1", "sha256", NULL};
  const struct nettle_hash *hash = luaL_checkoption(L, 1, NULL, names) == 0 ? &nettle_sha1 : &nettle_sha256;
  digest *self = lt_lua_new_object(L, DIGEST_CLASS, sizeof *self);
  self->hash = hash;
  hash->init(&self->state);
  return 1;
}

static int update(lua_State *L) {
  digest *self = luaL_checkudata(L, 1, DIGEST_CLASS);
  size_t count = 0;
  const char *bytes = luaL_checklstring(L, 2, &count);
  self->hash->update(&self->state, count, (const uint8_t *)bytes);
  return 0;
}

static int finish(lua_State *L) {
  digest *self = luaL_checkudata(L, 1, DIGEST_CLASS);
  uint8_t sum[SHA256_DIGEST_SIZE];
  char text[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE)];
  size_t size = self->hash->digest_size;
  self->hash->digest(&self->state, size, sum);
  base16_encode_update(text, size, sum);
  lua_pushlstring(L, text, BASE16_ENCODE_LENGTH(size));
  return 1;
}

static int hold_nothing(lua_State *L) {
  (void)L;
  return 0;
}

void lt_open_digest(lua_State *L) {
  static const luaL_Reg methods[] = {{"update", update}, {"finish", finish}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"digest", new_digest}, {NULL, NULL}};
  lt_lua_define_class(L, DIGEST_CLASS, methods, hold_nothing);
  lt_lua_set_functions(L, functions);
}
