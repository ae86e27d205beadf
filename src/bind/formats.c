/* The tables of weight formats and of GGUF's types, so that Lua copies no number from them. */
#include "bind/bind.h"
#include "kernels/gguf.h"
#include "ops/product.h"

static void set_integer(lua_State *L, const char *key, int64_t value) {
  lua_pushinteger(L, (lua_Integer)value);
  lua_setfield(L, -2, key);
}

static void set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

static void set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

static void push_formats(lua_State *L) {
  lua_newtable(L);
  for (lt_format format = 0; format < LT_FORMAT_COUNT; format++) {
    lua_newtable(L);
    set_integer(L, "code", format);
    set_integer(L, "bits", lt_formats[format].bits);
    set_integer(L, "block_bytes", lt_block_bytes(format));
    set_string(L, "precision", lt_formats[format].precision);
    set_string(L, "dtype", lt_formats[format].dtype);
    set_boolean(L, "quantized", lt_format_is_integer(format));
    lua_setfield(L, -2, lt_formats[format].name);
  }
}

static void push_gguf_types(lua_State *L) {
  lua_newtable(L);
  for (const lt_gguf_type *type = lt_gguf_types; type < lt_gguf_types + LT_GGUF_TYPE_COUNT; type++) {
    lua_newtable(L);
    set_string(L, "name", type->name);
    set_integer(L, "block_values", type->block_values);
    set_integer(L, "block_bytes", type->block_bytes);
    set_integer(L, "bits", type->bits);
    set_boolean(L, "affine", type->affine);
    lua_rawseti(L, -2, type->id);
  }
}

void lt_open_formats(lua_State *L) {
  lua_newtable(L);
  set_integer(L, "panel_rows", LT_PANEL_ROWS);
  set_integer(L, "block_columns", LT_BLOCK_COLUMNS);
  set_integer(L, "plain", LT_PLAIN);
  push_formats(L);
  lua_setfield(L, -2, "formats");
  push_gguf_types(L);
  lua_setfield(L, -2, "gguf_types");
  lua_setfield(L, -2, "weights");
}
