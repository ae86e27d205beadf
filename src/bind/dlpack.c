/* Tensors to and from a host. This half knows DLPack, and tensor/exchange.lua knows the tensor's Lua side. */
#include "bind/lunatensor.h"
#include "bind/objects.h"

#include <dlpack/dlpack.h>

enum { BOOL_CODE = 6 }; /* kDLBool, which headers before DLPack 0.8 lack */

static const uint8_t type_codes[LT_DTYPE_COUNT] = {
    [LT_FLOAT32] = kDLFloat, [LT_FLOAT16] = kDLFloat, [LT_BFLOAT16] = kDLBfloat, [LT_INT64] = kDLInt,
    [LT_INT32] = kDLInt,     [LT_UINT8] = kDLUInt,    [LT_BOOL] = BOOL_CODE};

static DLDataType type_of(lt_dtype dtype) {
  return (DLDataType){type_codes[dtype], (uint8_t)(8 * lt_dtype_size(dtype)), 1};
}

static lt_dtype check_dtype(lua_State *L, DLDataType type) {
  for (lt_dtype dtype = 0; dtype < LT_DTYPE_COUNT; dtype++)
    if (type.code == type_of(dtype).code && type.bits == type_of(dtype).bits && type.lanes == 1) return dtype;
  lt_bind_raise(L, "lunatensor_push_tensor: no dtype has code %d, %d bits and %d lanes", type.code, type.bits,
                type.lanes);
}

static lt_tensor check_layout(lua_State *L, const DLTensor *given) {
  if (given->device.device_type != kDLCPU)
    lt_bind_raise(L, "lunatensor_push_tensor: the device must be kDLCPU, not %d", given->device.device_type);
  if (given->ndim < 0 || given->ndim > LT_MAX_RANK || (given->ndim > 0 && !given->shape))
    lt_bind_raise(L, "lunatensor_push_tensor: it must have a shape of 0 to %d axes", LT_MAX_RANK);
  lt_tensor tensor = {.dtype = check_dtype(L, given->dtype), .rank = given->ndim};
  for (int axis = 0; axis < tensor.rank; axis++) tensor.shape[axis] = given->shape[axis];
  lt_tensor_make_dense(&tensor);
  for (int axis = 0; axis < tensor.rank && given->strides; axis++)
    if (tensor.shape[axis] > 1) tensor.strides[axis] = given->strides[axis];
  return tensor;
}

static void push_exchange_function(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushliteral(L, "lunatensor.tensor.exchange");
  lua_call(L, 1, 1);
  lua_getfield(L, -1, name);
}

static void push_integers(lua_State *L, const int64_t *integers, int count) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, integers[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

static void call_deleter(DLManagedTensor *managed) {
  if (managed && managed->deleter) managed->deleter(managed);
}

static void give_back(lt_storage *storage) {
  call_deleter(storage->context);
}

/* Its argument points at the host's tensor, and is cleared once a storage owns that. */
static int import(lua_State *L) {
  DLManagedTensor **managed = (DLManagedTensor **)lua_touserdata(L, 1);
  push_exchange_function(L, "adopt");
  if (!*managed) lt_bind_raise(L, "lunatensor_push_tensor: the tensor is NULL");
  const DLTensor *given = &(*managed)->dl_tensor;
  lt_tensor tensor = check_layout(L, given);
  lt_error error;
  size_t bytes = 0;
  lt_bind_check(L, lt_tensor_extent(&tensor, &bytes, &error), &error);
  if (bytes > 0 && !given->data) lt_bind_raise(L, "lunatensor_push_tensor: its data is NULL");
  char *data = bytes > 0 ? (char *)given->data + given->byte_offset : NULL;
  lt_native *native = lt_bind_new_native(L);
  lt_bind_check(L,
                lt_storage_wrap(lt_bind_heap(L), data, bytes, give_back, *managed, &native->storage, &error),
                &error);
  *managed = NULL;
  lt_bind_check(L, lt_tensor_locate(&tensor, native->storage->data, bytes, 0, &error), &error);
  native->tensor = tensor;
  lua_pushstring(L, lt_dtype_names[tensor.dtype]);
  push_integers(L, tensor.shape, tensor.rank);
  push_integers(L, tensor.strides, tensor.rank);
  lua_call(L, 4, 1);
  return 1;
}

LT_EXPORT int lunatensor_push_tensor(lua_State *L, DLManagedTensor *managed) {
  lua_pushcfunction(L, import);
  lua_pushlightuserdata(L, (void *)&managed);
  int status = lua_pcall(L, 1, 1, 0);
  call_deleter(managed);
  return status;
}

typedef struct {
  DLManagedTensor managed;
  lt_native native;
} share;

static void release_share(DLManagedTensor *managed) {
  share *self = managed->manager_ctx;
  lt_storage_release(self->native.storage);
  lt_free(self);
}

static int share_tensor(lua_State *L) {
  push_exchange_function(L, "native");
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  lt_heap *heap = lt_bind_heap(L);
  const lt_native *native = lt_bind_native(L, -1);
  lt_error error;
  share *made = lt_allocate(heap, 1, sizeof *made, &error);
  if (!made) lt_bind_raise(L, "%s", error.message);
  made->native = (lt_native){lt_storage_retain(native->storage), native->tensor};
  native->storage->clean_mapping = false; /* The host may write to it. */
  lt_tensor *tensor = &made->native.tensor;
  DLTensor layout = {
      tensor->data, {kDLCPU, 0}, tensor->rank, type_of(tensor->dtype), tensor->shape, tensor->strides, 0};
  made->managed = (DLManagedTensor){layout, made, release_share};
  lua_pushlightuserdata(L, &made->managed);
  return 1;
}

LT_EXPORT DLManagedTensor *lunatensor_share_tensor(lua_State *L, int index) {
  index = lt_lua_absolute(L, index);
  lua_pushcfunction(L, share_tensor);
  lua_pushvalue(L, index);
  if (lua_pcall(L, 1, 1, 0) != 0) return NULL;
  DLManagedTensor *managed = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return managed;
}
