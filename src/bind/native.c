/* Native tensors: a reference to a storage, and a view that is checked to lie inside it. */
#include "base/crc32c.h"
#include "base/half.h"
#include "bind/objects.h"
#include "tensor/list.h"

#define NATIVE "lunatensor.Native"

lt_native *lt_bind_new_native(lua_State *L) {
  return lt_lua_new_object(L, NATIVE, sizeof(lt_native));
}

lt_native *lt_bind_native(lua_State *L, int index) {
  lt_native *native = luaL_checkudata(L, index, NATIVE);
  if (!native->storage) lt_bind_raise(L, "the tensor is closed");
  return native;
}

int64_t lt_bind_integer_at(lua_State *L, int index, size_t position) {
  int64_t integer = 0;
  lua_rawgeti(L, index, (lua_Integer)position);
  if (!lt_lua_to_integer(L, -1, &integer))
    lt_bind_raise(L, "expected an integer, not a %s", luaL_typename(L, -1));
  lua_pop(L, 1);
  return integer;
}

/* Reads a dtype and a shape from arguments `index` and `index + 1`. */
static lt_tensor check_dense_layout(lua_State *L, int index) {
  lt_tensor tensor = {.dtype = luaL_checkoption(L, index, NULL, lt_dtype_names)};
  luaL_checktype(L, index + 1, LUA_TTABLE);
  if (lt_lua_length(L, index + 1) > LT_MAX_RANK)
    lt_bind_raise(L, "a tensor has at most %d axes", LT_MAX_RANK);
  tensor.rank = (int)lt_lua_length(L, index + 1);
  for (int axis = 0; axis < tensor.rank; axis++)
    tensor.shape[axis] = lt_bind_integer_at(L, index + 1, axis + 1);
  lt_tensor_make_dense(&tensor);
  return tensor;
}

/* new_tensor(dtype, shape), uninitialised. */
static int new_tensor(lua_State *L) {
  lt_tensor tensor = check_dense_layout(L, 1);
  lt_error error;
  size_t bytes = 0;
  lt_bind_check(L, lt_tensor_extent(&tensor, &bytes, &error), &error);
  lt_bind_make_room(L, bytes + LT_ALIGNMENT);
  lt_native *native = lt_bind_new_native(L);
  lt_bind_check(L, lt_storage_new(lt_bind_heap(L), bytes, &native->storage, &error), &error);
  native->tensor = tensor;
  native->tensor.data = native->storage->data;
  return 1;
}

/* new_list(size, natives): uint8 [size], which stands for those dense tensors. */
static int new_list(lua_State *L) {
  lua_Integer size = luaL_checkinteger(L, 1);
  luaL_argcheck(L, size >= 0 && size <= INT32_MAX, 1, "out of range");
  luaL_checktype(L, 2, LUA_TTABLE);
  size_t count = lt_lua_length(L, 2);
  lt_error error;
  lt_bind_make_room(L, (size_t)size + count * sizeof(lt_list_item) + 3UL * LT_ALIGNMENT);
  lt_native *list = lt_bind_new_native(L);
  lt_bind_check(L, lt_list_new(lt_bind_heap(L), (size_t)size, count, &list->storage, &error), &error);
  list->tensor = (lt_tensor){list->storage->data, LT_UINT8, 1, {size}, {1}, lt_list_of(list->storage)};
  for (size_t i = 1; i <= count; i++) {
    lua_rawgeti(L, 2, (lua_Integer)i);
    const lt_native *item = lt_bind_native(L, -1);
    if (!lt_tensor_is_dense(&item->tensor)) lt_bind_raise(L, "expected a dense tensor");
    lt_list_append(list->storage, item->storage, &item->tensor);
    lua_pop(L, 1);
  }
  return 1;
}

/* map_file(path): its bytes as uint8, and their count. */
static int map_file(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  lt_native *native = lt_bind_new_native(L);
  lt_error error;
  lt_bind_check(L, lt_storage_map(lt_bind_heap(L), path, &native->storage, &error), &error);
  native->tensor =
      (lt_tensor){native->storage->data, LT_UINT8, 1, {(int64_t)native->storage->bytes}, {1}, NULL};
  lua_pushinteger(L, native->tensor.shape[0]);
  return 2;
}

/* native:view(dtype, shape, strides or nil, offset), in bytes from its own first element. */
static int view(lua_State *L) {
  lt_tensor tensor = check_dense_layout(L, 2);
  for (int axis = 0; axis < tensor.rank && lua_istable(L, 4); axis++)
    tensor.strides[axis] = lt_bind_integer_at(L, 4, axis + 1);
  int64_t offset = luaL_checkinteger(L, 5);
  lt_native *made = lt_bind_new_native(L), *base = lt_bind_native(L, 1);
  size_t before = (size_t)((char *)base->tensor.data - base->storage->data);
  lt_error error;
  lt_bind_check(
      L, lt_tensor_locate(&tensor, base->tensor.data, base->storage->bytes - before, offset, &error), &error);
  *made = (lt_native){lt_storage_retain(base->storage), tensor};
  return 1;
}

/* The address of its first byte, and of the byte after its last. */
static int span(lua_State *L) {
  const lt_tensor *tensor = &lt_bind_native(L, 1)->tensor;
  size_t bytes = 0;
  lt_error error;
  lt_bind_check(L, lt_tensor_extent(tensor, &bytes, &error), &error);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)tensor->data);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)tensor->data + (lua_Integer)bytes);
  return 2;
}

static lt_native *check_dense(lua_State *L) {
  lt_native *native = lt_bind_native(L, 1);
  if (!lt_tensor_is_dense(&native->tensor)) lt_bind_raise(L, "expected a dense tensor");
  return native;
}

static size_t byte_count(const lt_tensor *tensor) {
  return (size_t)lt_tensor_count(tensor) * lt_dtype_size(tensor->dtype);
}

static void push_element(lua_State *L, const lt_tensor *tensor, int64_t i) {
  const void *data = tensor->data;
  switch (tensor->dtype) {
  case LT_FLOAT32: lua_pushnumber(L, ((const float *)data)[i]); break;
  case LT_FLOAT16: lua_pushnumber(L, lt_float16_to_float(((const uint16_t *)data)[i])); break;
  case LT_BFLOAT16: lua_pushnumber(L, lt_bfloat16_to_float(((const uint16_t *)data)[i])); break;
  case LT_INT64: lua_pushinteger(L, ((const int64_t *)data)[i]); break;
  case LT_INT32: lua_pushinteger(L, ((const int32_t *)data)[i]); break;
  case LT_UINT8: lua_pushinteger(L, ((const uint8_t *)data)[i]); break;
  default: lua_pushboolean(L, ((const uint8_t *)data)[i]); break;
  }
}

/* native:read(offset, count): that many elements as a list. */
static int read_elements(lua_State *L) {
  int64_t offset = luaL_checkinteger(L, 2), count = luaL_checkinteger(L, 3);
  int64_t all = lt_tensor_count(&check_dense(L)->tensor);
  luaL_argcheck(L, offset >= 0 && count >= 0 && offset <= all - count && count <= INT32_MAX, 3,
                "out of range");
  lua_createtable(L, (int)count, 0);
  const lt_tensor *tensor = &check_dense(L)->tensor;
  for (int64_t i = 0; i < count; i++) {
    push_element(L, tensor, offset + i);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

/* Stores the value on top of the stack, unless the dtype cannot hold it. */
static bool store_element(lua_State *L, const lt_tensor *tensor, int64_t i) {
  bool boolean = lua_isboolean(L, -1);
  int64_t whole = boolean && lua_toboolean(L, -1);
  bool exact = boolean || lt_lua_to_integer(L, -1, &whole), number = exact || lua_type(L, -1) == LUA_TNUMBER;
  float real = boolean ? (float)whole : (float)lua_tonumber(L, -1);
  void *data = tensor->data;
  switch (tensor->dtype) {
  case LT_FLOAT32: ((float *)data)[i] = real; return number;
  case LT_FLOAT16: ((uint16_t *)data)[i] = lt_float_to_float16(real); return number;
  case LT_BFLOAT16: ((uint16_t *)data)[i] = lt_float_to_bfloat16(real); return number;
  case LT_INT64: ((int64_t *)data)[i] = whole; return exact;
  case LT_INT32:
    ((int32_t *)data)[i] = (int32_t)whole;
    return exact && whole >= INT32_MIN && whole <= INT32_MAX;
  default:
    ((uint8_t *)data)[i] = (uint8_t)whole;
    return exact && whole >= 0 && whole <= (tensor->dtype == LT_BOOL ? 1 : UINT8_MAX);
  }
}

/* native:write(offset, list): returns the position of the first item that the dtype cannot hold, if any. */
static int write_elements(lua_State *L) {
  luaL_checktype(L, 3, LUA_TTABLE);
  int64_t offset = luaL_checkinteger(L, 2), count = (int64_t)lt_lua_length(L, 3);
  lt_native *native = check_dense(L);
  luaL_argcheck(L, offset >= 0 && offset <= lt_tensor_count(&native->tensor) - count, 2, "out of range");
  native->storage->clean_mapping = false;
  for (int64_t i = 0; i < count; i++) {
    lua_rawgeti(L, 3, i + 1);
    if (!store_element(L, &native->tensor, offset + i)) {
      lua_pushinteger(L, i + 1);
      return 1;
    }
    lua_pop(L, 1);
  }
  return 0;
}

/* native:read_bytes(offset, count): fewer at the end. */
static int read_bytes(lua_State *L) {
  size_t offset = (size_t)luaL_checkinteger(L, 2), count = (size_t)luaL_checkinteger(L, 3);
  const lt_tensor *tensor = &check_dense(L)->tensor;
  luaL_argcheck(L, offset <= byte_count(tensor), 2, "out of range");
  size_t left = byte_count(tensor) - offset;
  lua_pushlstring(L, (const char *)tensor->data + offset, count < left ? count : left);
  return 1;
}

/* native:write_bytes(offset, text, text_offset, count) */
static int write_bytes(lua_State *L) {
  size_t length = 0, offset = (size_t)luaL_checkinteger(L, 2);
  const char *text = luaL_checklstring(L, 3, &length);
  size_t from = (size_t)luaL_checkinteger(L, 4), count = (size_t)luaL_checkinteger(L, 5);
  lt_native *native = check_dense(L);
  size_t room = byte_count(&native->tensor);
  luaL_argcheck(L, from <= length && count <= length - from && offset <= room && count <= room - offset, 5,
                "out of range");
  native->storage->clean_mapping = false;
  memcpy((char *)native->tensor.data + offset, text + from, count);
  return 0;
}

/* crc32c(string or native, before = 0, offset = 0, count = the rest) */
static int crc32c(lua_State *L) {
  size_t length = 0, offset = (size_t)luaL_optinteger(L, 3, 0);
  const lt_tensor *tensor = lua_type(L, 1) == LUA_TSTRING ? NULL : &check_dense(L)->tensor;
  const unsigned char *bytes = tensor ? tensor->data : (const void *)lua_tolstring(L, 1, &length);
  if (tensor) length = byte_count(tensor);
  size_t count = (size_t)luaL_optinteger(L, 4, (lua_Integer)(length - offset));
  luaL_argcheck(L, offset <= length && count <= length - offset, 4, "out of range");
  lua_pushinteger(L, (lua_Integer)lt_crc32c((uint32_t)luaL_optinteger(L, 2, 0), bytes + offset, count));
  return 1;
}

static int release_pages(lua_State *L) {
  const lt_native *native = lt_bind_native(L, 1);
  lt_storage_release_pages(native->storage, &native->tensor);
  return 0;
}

/* Whether its elements are a file's, and unchanged. */
static int is_mapped(lua_State *L) {
  lua_pushboolean(L, lt_bind_native(L, 1)->storage->clean_mapping);
  return 1;
}

static int close_native(lua_State *L) {
  lt_native *native = luaL_checkudata(L, 1, NATIVE);
  lt_storage *storage = native->storage;
  native->storage = NULL;
  lt_storage_release(storage);
  return 0;
}

void lt_open_native(lua_State *L) {
  static const luaL_Reg methods[] = {{"view", view},
                                     {"span", span},
                                     {"read", read_elements},
                                     {"write", write_elements},
                                     {"read_bytes", read_bytes},
                                     {"write_bytes", write_bytes},
                                     {"release_pages", release_pages},
                                     {"is_mapped", is_mapped},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"new_tensor", new_tensor},
                                       {"new_list", new_list},
                                       {"crc32c", crc32c},
                                       {"map_file", map_file},
                                       {NULL, NULL}};
  lt_lua_define_class(L, NATIVE, methods, close_native);
  lt_lua_set_functions(L, functions);
}
