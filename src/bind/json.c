/* JSON into Lua values. Open arrays and objects lie on the Lua stack, each object with its pending key
   above it, and between steps in the state table. All memory is the collector's, so any call may raise. */
#include "text/json.h"
#include "bind/bind.h"
#include "text/packed.h"

enum { MAX_DEPTH = 200, STEP_BYTES = 32768 };

/* The stack during a step: its arguments, then fields of the state. */
enum {
  READER = 1,
  STATE,
  NULL_VALUE,
  EMPTY_ARRAY,
  KEY_ORDERS,
  WHOLE_FLOATS,
  BLOCKS,
  PACKED_KEYS,
  FIRST_OPEN
};

enum { IN_OBJECT = -1, PACKED_DEPTH = 2 };

typedef struct {
  lt_json_reader reader;
  lua_State *L;
  lt_error error;
  bool keep_null, unique_keys, ordered;
  int saved, depth;
  lua_Integer lengths[MAX_DEPTH + 1]; /* of each open array, or IN_OBJECT */
  bool packing;                       /* events go to `packed` and make no values */
  LT_LIST(uint8_t) packed;
} decoder;

static void *allocate(void *context, size_t bytes) {
  lua_State *L = ((decoder *)context)->L;
  void *block = lt_lua_new_block(L, bytes);
  lua_pushlightuserdata(L, block);
  lua_insert(L, -2);
  lua_rawset(L, BLOCKS);
  return block;
}

static void release(void *context, void *block) {
  lua_State *L = ((decoder *)context)->L;
  lua_pushlightuserdata(L, block);
  lua_pushnil(L);
  lua_rawset(L, BLOCKS);
}

static void *reallocate(void *context, void *block, size_t bytes) {
  lua_State *L = ((decoder *)context)->L;
  void *moved = allocate(context, bytes);
  if (!block) return moved;
  lua_pushlightuserdata(L, block);
  lua_rawget(L, BLOCKS);
  size_t old_bytes = lt_lua_length(L, -1);
  memcpy(moved, block, old_bytes < bytes ? old_bytes : bytes);
  lua_pop(L, 1);
  release(context, block);
  return moved;
}

static int pack(decoder *self, const void *bytes, size_t length) {
  if (self->packed.count + length > self->packed.capacity) {
    self->packed.capacity = 2 * (self->packed.count + length);
    self->packed.items = reallocate(self, self->packed.items, self->packed.capacity);
  }
  memcpy(self->packed.items + self->packed.count, bytes, length);
  self->packed.count += length;
  return true;
}

static int pack_tag(decoder *self, uint8_t tag) {
  return pack(self, &tag, 1);
}

static int pack_string(decoder *self, const unsigned char *text, size_t length) {
  uint32_t size = (uint32_t)length;
  return pack_tag(self, LT_PACKED_STRING) && pack(self, &size, sizeof size) && pack(self, text, size);
}

/* Takes the number on top of the stack. */
static int pack_number(decoder *self) {
  double number = lua_tonumber(self->L, -1);
  lua_pop(self->L, 1);
  return pack_tag(self, LT_PACKED_NUMBER) && pack(self, &number, sizeof number);
}

/* Whether the container that starts now belongs to a key that is to be packed. */
static bool wants_packing(const decoder *self) {
  lua_State *L = self->L;
  if (self->depth != PACKED_DEPTH || self->lengths[self->depth] != IN_OBJECT || lua_isnil(L, PACKED_KEYS))
    return false;
  lua_pushvalue(L, -1);
  lua_rawget(L, PACKED_KEYS);
  bool wanted = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return wanted;
}

/* Moves the value on top of the stack into the innermost container. */
static int store(decoder *self) {
  if (self->depth == 0) return true;
  if (self->lengths[self->depth] == IN_OBJECT)
    lua_rawset(self->L, -3);
  else
    lua_rawseti(self->L, -2, ++self->lengths[self->depth]);
  return true;
}

static int on_null(void *context) {
  decoder *self = context;
  if (self->packing) return pack_tag(self, LT_PACKED_OTHER);
  if (self->reader.non_finite != 0)
    lua_pushnumber(self->L, self->reader.non_finite);
  else if (self->lengths[self->depth] == IN_OBJECT && !self->keep_null)
    lua_pushnil(self->L);
  else
    lua_pushvalue(self->L, NULL_VALUE);
  return store(self);
}

static int on_boolean(void *context, int value) {
  decoder *self = context;
  if (self->packing) return pack_tag(self, LT_PACKED_OTHER);
  lua_pushboolean(self->L, value);
  return store(self);
}

/* LuaJIT cannot tell 3.0 from 3, so the key of such a number, on top of the stack, is noted beside its
   container. */
static void note_whole_float(const decoder *self, const char *numeral) {
  lua_State *L = self->L;
  int64_t whole = 0;
  if (self->depth == 0 || !strpbrk(numeral, ".eE") || !lt_lua_to_integer(L, -1, &whole)) return;
  bool in_object = self->lengths[self->depth] == IN_OBJECT;
  int container = lt_lua_absolute(L, in_object ? -3 : -2);
  lua_pushvalue(L, container);
  lua_rawget(L, WHOLE_FLOATS);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, container);
    lua_pushvalue(L, -2);
    lua_rawset(L, WHOLE_FLOATS);
  }
  if (in_object)
    lua_pushvalue(L, container + 1);
  else
    lua_pushinteger(L, self->lengths[self->depth] + 1);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

static int on_number(void *context, const char *text, size_t length) {
  decoder *self = context;
  char numeral[200];
  if (length < sizeof numeral) {
    memcpy(numeral, text, length);
    numeral[length] = '\0';
    if (lt_lua_push_numeral(self->L, numeral)) {
      if (self->packing) return pack_number(self);
      if (LT_LUAJIT) note_whole_float(self, numeral);
      return store(self);
    }
  }
  lt_fail(&self->error, LT_INVALID, "a number has more than %zu characters", sizeof numeral - 1);
  return false;
}

static int on_string(void *context, const unsigned char *text, size_t length) {
  decoder *self = context;
  if (self->packing) return pack_string(self, text, length);
  lua_pushlstring(self->L, (const char *)text, length);
  return store(self);
}

static bool key_is_taken(lua_State *L) {
  lua_pushvalue(L, -1);
  lua_rawget(L, -3);
  bool taken = !lua_isnil(L, -1);
  lua_pop(L, 1);
  return taken;
}

static void record_key(lua_State *L) {
  lua_pushvalue(L, -2);
  lua_rawget(L, KEY_ORDERS);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, (lua_Integer)lt_lua_length(L, -2) + 1);
  lua_pop(L, 1);
}

static int on_key(void *context, const unsigned char *text, size_t length) {
  decoder *self = context;
  if (self->packing) return pack_string(self, text, length);
  lua_pushlstring(self->L, (const char *)text, length);
  if (self->unique_keys && key_is_taken(self->L)) {
    lt_fail(&self->error, LT_INVALID, "the key '%.100s' appears twice", lua_tostring(self->L, -1));
    return false;
  }
  if (self->ordered) record_key(self->L);
  return true;
}

static int open_container(decoder *self, lua_Integer length) {
  if (self->depth == MAX_DEPTH) {
    lt_fail(&self->error, LT_INVALID, "arrays and objects are nested more than %d deep", MAX_DEPTH);
    return false;
  }
  self->packing = self->packing || wants_packing(self);
  self->lengths[++self->depth] = length;
  if (self->packing) return pack_tag(self, length == IN_OBJECT ? LT_PACKED_OBJECT : LT_PACKED_ARRAY);
  luaL_checkstack(self->L, 8, NULL);
  lua_newtable(self->L);
  return true;
}

static int on_array(void *context) {
  return open_container(context, 0);
}

static int on_object(void *context) {
  decoder *self = context;
  if (!open_container(self, IN_OBJECT)) return false;
  if (!self->ordered || self->packing) return true;
  lua_pushvalue(self->L, -1);
  lua_newtable(self->L);
  lua_rawset(self->L, KEY_ORDERS);
  return true;
}

static int end_packed(decoder *self) {
  pack_tag(self, LT_PACKED_END);
  if (--self->depth > PACKED_DEPTH) return true;
  lua_pushlstring(self->L, (const char *)self->packed.items, self->packed.count);
  self->packing = false;
  self->packed.count = 0;
  return store(self);
}

static int on_end(void *context) {
  decoder *self = context;
  if (self->packing) return end_packed(self);
  if (self->lengths[self->depth--] == 0) {
    lua_pushvalue(self->L, EMPTY_ARRAY);
    lua_setmetatable(self->L, -2);
  }
  return store(self);
}

static bool state_flag(lua_State *L, const char *name) {
  lua_getfield(L, STATE, name);
  bool flag = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return flag;
}

static void start(lua_State *L, decoder *self) {
  static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,   NULL,     on_number, on_string,
                                           on_object, on_key,     on_end, on_array, on_end};
  self->keep_null = state_flag(L, "keep_null");
  self->unique_keys = state_flag(L, "unique_keys");
  self->ordered = state_flag(L, "ordered");
  yajl_alloc_funcs memory = {allocate, reallocate, release, self};
  size_t length = 0;
  lua_getfield(L, STATE, "text");
  const char *text = luaL_checklstring(L, -1, &length);
  lua_pop(L, 1);
  lt_json_start(&self->reader, yajl_alloc(&callbacks, &memory, self), text, length);
}

static int suspend(lua_State *L, decoder *self) {
  self->saved = lua_gettop(L) - FIRST_OPEN + 1;
  for (int i = self->saved; i > 0; i--) lua_rawseti(L, STATE, i);
  lua_pushliteral(L, "more");
  lua_pushvalue(L, READER);
  return 2;
}

/* json_step(reader or nil, state) gives "more", reader; or "done", value; or "failed", cause, line. */
static int json_step(lua_State *L) {
  luaL_checktype(L, STATE, LUA_TTABLE);
  lua_settop(L, STATE);
  if (lua_isnil(L, READER)) {
    memset(lt_lua_new_block(L, sizeof(decoder)), 0, sizeof(decoder));
    lua_replace(L, READER);
  }
  decoder *self = lua_touserdata(L, READER);
  self->L = L;
  luaL_checkstack(L, self->saved + 16, NULL);
  lua_getfield(L, STATE, "null");
  lua_getfield(L, STATE, "empty_array");
  lua_getfield(L, STATE, "key_orders");
  lua_getfield(L, STATE, "whole_floats");
  lua_getfield(L, STATE, "blocks");
  lua_getfield(L, STATE, "packed");
  if (!self->reader.parser) start(L, self);
  for (int i = 1; i <= self->saved; i++) lua_rawgeti(L, STATE, i);
  if (lt_json_advance(&self->reader, STEP_BYTES, &self->error) != LT_OK) {
    lua_pushliteral(L, "failed");
    lua_pushstring(L, self->error.message);
    lua_pushinteger(L, (lua_Integer)lt_json_line(&self->reader));
    return 3;
  }
  if (!self->reader.finished) return suspend(L, self);
  lua_pushliteral(L, "done");
  lua_insert(L, -2);
  return 2;
}

void lt_open_json(lua_State *L) {
  static const luaL_Reg functions[] = {{"json_step", json_step}, {NULL, NULL}};
  lt_lua_set_functions(L, functions);
}
