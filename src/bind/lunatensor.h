/* lunatensor for C and C++ hosts. docs/hosts.md tells how to link it.

   None of these functions raises a Lua error. Each needs two free slots on the stack. Tensors cross as
   DLPack's DLManagedTensor (<dlpack/dlpack.h>), and their elements are never copied. */
#ifndef LUNATENSOR_H
#define LUNATENSOR_H

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;
struct DLManagedTensor;

/* Makes `require "lunatensor"` work in this state with no search path. Only the static library has it.
   The state needs the libraries base, package, coroutine, math, string, table and utf8.
   Returns LUA_OK, or an error code after pushing a message. */
int lunatensor_preload(struct lua_State *L);

/* Pushes a tensor whose elements are the host's. Returns LUA_OK, or an error code after pushing a message.

   The library owns `managed` from this call on, even if it fails. It calls the deleter, unless that is NULL,
   exactly once: when the last tensor, view, graph, job or export that uses the elements has gone. The deleter
   must not use the Lua state. Until then the elements must stay valid and writable.

   They must be on the CPU, aligned to their own size, and without gaps: in any order of axes, and with a
   stride of 0 to repeat them. */
int lunatensor_push_tensor(struct lua_State *L, struct DLManagedTensor *managed);

/* Shares the elements of the tensor at that stack index. Returns NULL after pushing a message if it cannot.

   The host owns the result, and calls its deleter once: from any thread, and even after lua_close. Closing
   the tensor in Lua doesn't affect it. It always has strides, which a view's elements need. */
struct DLManagedTensor *lunatensor_share_tensor(struct lua_State *L, int index);

#ifdef __cplusplus
}
#endif

#endif
