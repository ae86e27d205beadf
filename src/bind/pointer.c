/* A host's memory, given from Lua as a pointer and a length. tensor/exchange.lua keeps its owner alive. */
#include "bind/objects.h"

static int is_light_userdata(lua_State *L) {
  lua_pushboolean(L, lua_islightuserdata(L, 1));
  return 1;
}

/* wrap_pointer(light userdata or address, bytes): those bytes as uint8. */
static int wrap_pointer(lua_State *L) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the FFI's pointers reach the C API only as numbers
  void *data = lua_islightuserdata(L, 1) ? lua_touserdata(L, 1) : (void *)(uintptr_t)luaL_checkinteger(L, 1);
  lt_tensor tensor = {.dtype = LT_UINT8, .rank = 1, .shape = {luaL_checkinteger(L, 2)}, .strides = {1}};
  lt_error error;
  size_t bytes = 0;
  lt_bind_check(L, lt_tensor_extent(&tensor, &bytes, &error), &error);
  if (!data && bytes > 0) lt_bind_raise(L, "from_pointer: the pointer is NULL");
  lt_native *native = lt_bind_new_native(L);
  lt_bind_check(L, lt_storage_wrap(lt_bind_heap(L), data, bytes, NULL, NULL, &native->storage, &error),
                &error);
  native->tensor = tensor;
  native->tensor.data = native->storage->data;
  return 1;
}

/* is_last_reference(native). A closed one counts, since a closing state finalizes in any order. */
static int is_last_reference(lua_State *L) {
  const lt_storage *storage = ((const lt_native *)lua_touserdata(L, 1))->storage;
  lua_pushboolean(L, !storage || storage->references == 1);
  return 1;
}

void lt_open_pointer(lua_State *L) {
  static const luaL_Reg functions[] = {{"is_light_userdata", is_light_userdata},
                                       {"wrap_pointer", wrap_pointer},
                                       {"is_last_reference", is_last_reference},
                                       {NULL, NULL}};
  lt_lua_set_functions(L, functions);
}
