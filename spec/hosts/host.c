/* A host of the static library, for specs: `host script.lua arguments...`. The script has the global `host`.
 */
#include <dlpack/dlpack.h>
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <lunatensor.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_AXES = 16, MOST_GUESTS = 8 };

static int loans; /* buffers that the library has not given back */

typedef struct {
  DLManagedTensor managed;
  int64_t shape[MOST_AXES], strides[MOST_AXES];
} loan;

static void end_loan(DLManagedTensor *managed) {
  free(managed->dl_tensor.data);
  free(managed->manager_ctx);
  loans--;
}

static lua_Integer field(lua_State *L, const char *name, lua_Integer fallback) {
  lua_getfield(L, 2, name);
  return lua_isnil(L, -1) ? fallback : lua_tointeger(L, -1);
}

/* Returns the list's length, or -1 if there is none. */
static int read_list(lua_State *L, const char *name, int64_t *list) {
  lua_getfield(L, 2, name);
  if (lua_isnil(L, -1)) return -1;
  int count = 0;
  for (; count < MOST_AXES && (lua_rawgeti(L, -1, count + 1), !lua_isnil(L, -1)); lua_pop(L, 1))
    list[count++] = lua_tointeger(L, -1);
  return count;
}

/* lend(bytes, { shape, strides, code, bits, offset, device }): a tensor, and the address of its buffer. */
static int lend(lua_State *L) {
  size_t length = 0;
  const char *bytes = luaL_checklstring(L, 1, &length);
  loan *made = calloc(1, sizeof *made);
  void *data = memcpy(malloc(length + 1), bytes, length);
  made->managed = (DLManagedTensor){.manager_ctx = made, .deleter = end_loan};
  DLTensor *tensor = &made->managed.dl_tensor;
  *tensor = (DLTensor){.data = data, .shape = made->shape, .byte_offset = field(L, "offset", 0)};
  tensor->device.device_type = (DLDeviceType)field(L, "device", kDLCPU);
  tensor->dtype = (DLDataType){field(L, "code", kDLFloat), field(L, "bits", 32), 1};
  tensor->ndim = read_list(L, "shape", made->shape);
  tensor->strides = read_list(L, "strides", made->strides) < 0 ? NULL : made->strides;
  loans++;
  if (lunatensor_push_tensor(L, &made->managed) != LUA_OK) return lua_error(L);
  lua_pushlightuserdata(L, data);
  return 2;
}

static int count_loans(lua_State *L) {
  lua_pushinteger(L, loans);
  return 1;
}

static void set_list(lua_State *L, const char *name, const int64_t *list, int count) {
  lua_newtable(L);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, list[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, name);
}

static int describe(lua_State *L, DLManagedTensor *managed) {
  const DLTensor *tensor = &managed->dl_tensor;
  lua_pushlightuserdata(L, managed);
  lua_pushlightuserdata(L, (char *)tensor->data + tensor->byte_offset);
  lua_newtable(L);
  set_list(L, "shape", tensor->shape, tensor->ndim);
  set_list(L, "strides", tensor->strides, tensor->ndim);
  set_list(L, "type", (int64_t[]){tensor->dtype.code, tensor->dtype.bits}, 2);
  return 3;
}

/* borrow(tensor): a handle, the address of its elements, and { shape, strides, type }. */
static int borrow(lua_State *L) {
  DLManagedTensor *managed = lunatensor_share_tensor(L, 1);
  return managed ? describe(L, managed) : lua_error(L);
}

static int give_back(lua_State *L) {
  DLManagedTensor *managed = lua_touserdata(L, 1);
  managed->deleter(managed);
  return 0;
}

/* float_at(address, position from 0, [new value]) */
static int float_at(lua_State *L) {
  float *element = (float *)lua_touserdata(L, 1) + luaL_checkinteger(L, 2);
  *element = (float)luaL_optnumber(L, 3, *element);
  lua_pushnumber(L, *element);
  return 1;
}

/* A state as a game might have it: without io, os or debug, and with nowhere to search. */
static lua_State *new_bare_state(void) {
  static const char strip[] = "for _, name in ipairs({ 'io', 'os', 'debug', 'ffi', 'bit' }) do "
                              "  _G[name], package.loaded[name], package.preload[name] = nil "
                              "end "
                              "local searchers = package.searchers or package.loaders "
                              "while #searchers > 1 do table.remove(searchers) end";
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (lunatensor_preload(L) != LUA_OK || luaL_dostring(L, strip)) abort();
  return L;
}

/* Pushes the value as text. */
static const char *to_text(lua_State *L, int index) {
  lua_pushvalue(L, index);
  lua_getglobal(L, "tostring");
  lua_insert(L, -2);
  lua_call(L, 1, 1);
  return lua_tostring(L, -1);
}

typedef struct {
  const char *code;
  size_t length;
  char result[1024];
  DLManagedTensor *tensor;
} guest;

static void *run_guest(void *argument) {
  guest *self = argument;
  lua_State *L = new_bare_state();
  if (luaL_loadbuffer(L, self->code, self->length, "@guest.lua") == LUA_OK) lua_pcall(L, 0, 1, 0);
  if (lua_istable(L, 1)) self->tensor = lunatensor_share_tensor(L, 1);
  snprintf(self->result, sizeof self->result, "%s", to_text(L, 1));
  lua_close(L);
  return NULL;
}

/* guest(code): opens a bare state, runs the code and closes the state. Gives its result or error as text; or,
   if that is a tensor, what `borrow` gives. */
static int one_guest(lua_State *L) {
  guest self = {0};
  self.code = luaL_checklstring(L, 1, &self.length);
  run_guest(&self);
  if (self.tensor) return describe(L, self.tensor);
  lua_pushstring(L, self.result);
  return 1;
}

/* guests(code, count): the same, in that many threads at once. */
static int many_guests(lua_State *L) {
  guest guests[MOST_GUESTS] = {0};
  pthread_t threads[MOST_GUESTS];
  int count = (int)luaL_checkinteger(L, 2);
  luaL_argcheck(L, count <= MOST_GUESTS, 2, "too many");
  for (int i = 0; i < count; i++) {
    guests[i].code = luaL_checklstring(L, 1, &guests[i].length);
    if (pthread_create(&threads[i], NULL, run_guest, &guests[i]) != 0) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < count; i++) lua_pushstring(L, guests[i].result);
  return count;
}

/* in_child(f): calls f in a forked process, and tells whether it returned. A child that hangs is ended. */
static int in_child(lua_State *L) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm(300);
    int status = lua_pcall(L, 0, 0, 0);
    if (status != LUA_OK) fprintf(stderr, "%s\n", lua_tostring(L, -1));
    _exit(status);
  }
  int status = 1;
  lua_pushboolean(L, waitpid(child, &status, 0) == child && status == 0);
  return 1;
}

/* The bytes that malloc has given out. */
static int allocated(lua_State *L) {
  struct mallinfo2 counts = mallinfo2();
  lua_pushinteger(L, (lua_Integer)counts.uordblks + (lua_Integer)counts.hblkhd);
  return 1;
}

int main(int count, char **arguments) {
  static const luaL_Reg functions[] = {{"lend", lend},           {"loans", count_loans},
                                       {"borrow", borrow},       {"give_back", give_back},
                                       {"float_at", float_at},   {"guest", one_guest},
                                       {"guests", many_guests},  {"in_child", in_child},
                                       {"allocated", allocated}, {NULL, NULL}};
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  luaL_newlib(L, functions);
  lua_setglobal(L, "host");
  int status = count < 2 || lunatensor_preload(L) || luaL_loadfile(L, arguments[1]);
  for (int i = 2; i < count && !status; i++) lua_pushstring(L, arguments[i]);
  status = status || lua_pcall(L, count - 2, 0, 0);
  if (status) fprintf(stderr, "%s\n", to_text(L, -1));
  lua_close(L);
  if (loans) fprintf(stderr, "%d buffers were never given back\n", loans);
  return status || loans;
}
