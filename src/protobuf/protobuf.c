/* lunatensor.protobuf: encodes Lua tables as ONNX and TensorBoard messages, through protobuf-c. It is
 * private, and apart from the core so that a host which writes neither doesn't need that library.
 *
 * A message is filled in by way of its descriptor. It points into the table's strings, and into blocks that a
 * table on the stack keeps alive, so an error leaks nothing. */
#include "bind/lua_api.h"

#include <event.pb-c.h>
#include <onnx.pb-c.h>

/* Stack positions. */
enum { NAME = 1, FIELDS, BLOCKS };
enum { DEEPEST = 16, SLOTS_A_LEVEL = 8 };

static const ProtobufCMessageDescriptor *const messages[] = {
    &onnx__model_proto__descriptor, &onnx__graph_proto__descriptor, &onnx__tensor_proto__descriptor,
    &tensorboard__event__descriptor};

static void *new_block(lua_State *L, size_t bytes) {
  void *block = lt_lua_new_block(L, bytes);
  lua_rawseti(L, BLOCKS, (int)lt_lua_length(L, BLOCKS) + 1);
  return block;
}

static void expect(lua_State *L, bool holds, const ProtobufCFieldDescriptor *field) {
  if (!holds) luaL_error(L, "the field '%s' cannot hold this %s", field->name, luaL_typename(L, -1));
}

/* The room for one item of a repeated field. No supported type needs more. */
static size_t item_bytes(ProtobufCType type) {
  switch (type) {
  case PROTOBUF_C_TYPE_INT32:
  case PROTOBUF_C_TYPE_ENUM:
  case PROTOBUF_C_TYPE_FLOAT: return sizeof(int32_t);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  default: return sizeof(int64_t);
  }
}

static ProtobufCMessage *build(lua_State *L, const ProtobufCMessageDescriptor *descriptor, int depth);

/* Stores the value on top of the stack at `place`. */
static void store(lua_State *L, const ProtobufCFieldDescriptor *field, void *place, int depth) {
  int64_t integer = 0;
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT32:
  case PROTOBUF_C_TYPE_ENUM:
    expect(L, lt_lua_to_integer(L, -1, &integer) && integer >= INT32_MIN && integer <= INT32_MAX, field);
    *(int32_t *)place = (int32_t)integer;
    break;
  case PROTOBUF_C_TYPE_INT64: expect(L, lt_lua_to_integer(L, -1, place), field); break;
  case PROTOBUF_C_TYPE_FLOAT:
    expect(L, lua_type(L, -1) == LUA_TNUMBER, field);
    *(float *)place = (float)lua_tonumber(L, -1);
    break;
  case PROTOBUF_C_TYPE_DOUBLE:
    expect(L, lua_type(L, -1) == LUA_TNUMBER, field);
    *(double *)place = lua_tonumber(L, -1);
    break;
  case PROTOBUF_C_TYPE_STRING: /* protobuf-c would cut it at a NUL. */
    expect(L, lua_type(L, -1) == LUA_TSTRING && strlen(lua_tostring(L, -1)) == lt_lua_length(L, -1), field);
    *(const char **)place = lua_tostring(L, -1);
    break;
  case PROTOBUF_C_TYPE_BYTES:
    expect(L, lua_type(L, -1) == LUA_TSTRING, field);
    *(ProtobufCBinaryData *)place =
        (ProtobufCBinaryData){lt_lua_length(L, -1), (uint8_t *)lua_tostring(L, -1)};
    break;
  case PROTOBUF_C_TYPE_MESSAGE:
    expect(L, lua_istable(L, -1) && depth < DEEPEST, field);
    *(ProtobufCMessage **)place = build(L, field->descriptor, depth + 1);
    break;
  default: expect(L, false, field);
  }
}

/* Sets a field to the value on top of the stack, which for a repeated field is a list. */
static void set_field(lua_State *L, char *message, const ProtobufCFieldDescriptor *field, int depth) {
  void *place = message + field->offset, *quantifier = message + field->quantifier_offset;
  if (field->label != PROTOBUF_C_LABEL_REPEATED) {
    store(L, field, place, depth);
    /* The quantifier says which member of a oneof is set, or else whether the field is. */
    bool in_oneof = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    if (field->quantifier_offset) *(uint32_t *)quantifier = in_oneof ? field->id : 1;
    return;
  }
  expect(L, lua_istable(L, -1), field);
  size_t count = lt_lua_length(L, -1), size = item_bytes(field->type);
  char *items = new_block(L, count * size);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -1, (int)i + 1);
    store(L, field, items + i * size, depth);
    lua_pop(L, 1);
  }
  *(void **)place = items;
  *(size_t *)quantifier = count;
}

/* The message for the table on top of the stack. */
static ProtobufCMessage *build(lua_State *L, const ProtobufCMessageDescriptor *descriptor, int depth) {
  luaL_checkstack(L, SLOTS_A_LEVEL, NULL);
  ProtobufCMessage *message = new_block(L, descriptor->sizeof_message);
  protobuf_c_message_init(descriptor, message);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "?";
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(descriptor, name);
    if (field)
      set_field(L, (char *)message, field, depth);
    else
      luaL_error(L, "%s has no field '%s'", descriptor->name, name);
  }
  return message;
}

/* encode(name, fields) -> bytes */
static int encode(lua_State *L) {
  const char *name = luaL_checkstring(L, NAME);
  luaL_checktype(L, FIELDS, LUA_TTABLE);
  lua_settop(L, FIELDS);
  lua_newtable(L);
  lua_pushvalue(L, FIELDS);
  for (size_t i = 0; i < sizeof messages / sizeof(void *); i++) {
    if (strcmp(messages[i]->name, name) != 0) continue;
    const ProtobufCMessage *message = build(L, messages[i], 0);
    uint8_t *bytes = new_block(L, protobuf_c_message_get_packed_size(message));
    lua_pushlstring(L, (const char *)bytes, protobuf_c_message_pack(message, bytes));
    return 1;
  }
  return luaL_argerror(L, NAME, "no such message");
}

LT_EXPORT int luaopen_lunatensor_protobuf(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", encode}, {NULL, NULL}};
  lua_newtable(L);
  lt_lua_set_functions(L, functions);
  return 1;
}
