/* The runtime of one Lua state, kept in its registry, and how native memory drives its collector. */
#include "bind/objects.h"
#include "kernels/gemm.h"

#include <math.h>
#include <stdlib.h>

#define RUNTIME "lunatensor.runtime"
#define EXPENDABLE "lunatensor.expendable"
#define RUNTIME_CLASS "lunatensor.Runtime"

enum { LEAST_GROWTH = 32 << 20, LARGE_ALLOCATION = 2048, PACED_SLACK = 4 };

typedef struct {
  lt_runtime *runtime;
  size_t low_water;   /* the least native memory seen in use since the last collection */
  size_t expected;    /* the level that it is known to be rising to, or 0 */
  double quiet_until; /* on lt_clock: till then, only the limit brings a collection */
  bool paced;         /* till then, too, util/collector.lua does the collections that growth calls for */
} holder;

static holder *holder_of(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, RUNTIME);
  holder *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!self->runtime) lt_bind_raise(L, "the Lua state is closing");
  return self;
}

lt_runtime *lt_bind_runtime(lua_State *L) {
  return holder_of(L)->runtime;
}

lt_heap *lt_bind_heap(lua_State *L) {
  return lt_bind_runtime(L)->heap;
}

const lt_cpu *lt_bind_cpu(lua_State *L) {
  return &lt_bind_runtime(L)->cpu;
}

bool lt_bind_reclaim(lua_State *L) {
  holder *self = holder_of(L);
  size_t before = self->runtime->heap->used;
  lua_pushnil(L);
  lua_setfield(L, LUA_REGISTRYINDEX, EXPENDABLE);
  if (lt_lua_may_collect(L)) lua_gc(L, LUA_GCCOLLECT, 0);
  lt_runtime_trim(self->runtime);
  self->low_water = self->runtime->heap->used;
  return self->low_water < before;
}

static bool has_grown(const holder *self, size_t level) {
  size_t live = self->expected > self->low_water ? self->expected : self->low_water;
  return level > live + live / 2 + LEAST_GROWTH;
}

/* A full collection, because in generational mode no number of steps frees an old object while the Lua heap
   stays small. Letting memory grow by half between them keeps their cost in proportion. */
static void collect_if_grown(lua_State *L, holder *self, size_t level) {
  if (!has_grown(self, level) || !lt_lua_may_collect(L)) return;
  /* Code that leaves this much garbage is likely to ask for the same sizes again. */
  lt_heap *heap = self->runtime->heap;
  heap->recycling = heap->limit == SIZE_MAX;
  lua_gc(L, LUA_GCCOLLECT, 0);
  heap->recycling = false;
  self->low_water = self->runtime->heap->used;
}

void lt_bind_make_room(lua_State *L, size_t bytes) {
  holder *self = holder_of(L);
  size_t used = self->runtime->heap->used, limit = self->runtime->heap->limit;
  if (used < self->low_water) self->low_water = used;
  if (bytes > limit || used > limit - bytes)
    lt_bind_reclaim(L);
  else if (lt_clock() >= self->quiet_until)
    collect_if_grown(L, self, used);
}

static int close_runtime(lua_State *L) {
  holder *self = luaL_checkudata(L, 1, RUNTIME_CLASS);
  lt_runtime_release(self->runtime);
  self->runtime = NULL;
  return 0;
}

static int now(lua_State *L) {
  lua_pushnumber(L, lt_clock());
  return 1;
}

static int thread_clock(lua_State *L) {
  lua_pushnumber(L, lt_os_thread_clock());
  return 1;
}

/* threads([count]) */
static int threads(lua_State *L) {
  lt_pool *pool = lt_bind_runtime(L)->pool;
  lua_Integer count = luaL_optinteger(L, 1, lt_pool_threads(pool));
  if (count < 1 || count > LT_MAX_THREADS)
    lt_bind_raise(L, "set_threads: the count must be from 1 to %d, not %s", LT_MAX_THREADS,
                  lua_tostring(L, 1));
  if (count != lt_pool_threads(pool)) lt_pool_resize(pool, (int)count);
  lua_pushinteger(L, lt_pool_threads(pool));
  return 1;
}

/* The names of the instruction set and of BLIS's kernel. */
static int processor(lua_State *L) {
  lt_error error;
  lt_bind_check(L, lt_blis_check(&error), &error);
  lua_pushstring(L, lt_isa_name(lt_bind_cpu(L)->isa));
  lua_pushstring(L, lt_blis_kernel_name(lt_bind_cpu(L)));
  return 2;
}

/* The bytes in use, their peak, the spare arena among them, and the limit or nil. */
static int memory(lua_State *L) {
  const lt_runtime *runtime = lt_bind_runtime(L);
  lua_pushinteger(L, (lua_Integer)runtime->heap->used);
  lua_pushinteger(L, (lua_Integer)runtime->heap->peak);
  lua_pushinteger(L, (lua_Integer)runtime->spares[LT_ARENA].bytes);
  if (runtime->heap->limit == SIZE_MAX) return 3;
  lua_pushinteger(L, (lua_Integer)runtime->heap->limit);
  return 4;
}

static int set_memory_limit(lua_State *L) {
  lt_bind_heap(L)->limit = lua_isnoneornil(L, 1) ? SIZE_MAX : (size_t)luaL_checkinteger(L, 1);
  lt_heap_drop_spares(lt_bind_heap(L));
  return 0;
}

/* set_transport(transport), from lunatensor.mpi. */
static int set_transport(lua_State *L) {
  luaL_checktype(L, 1, LUA_TLIGHTUSERDATA);
  lt_bind_runtime(L)->transport = lua_touserdata(L, 1);
  return 0;
}

static int reclaim(lua_State *L) {
  lt_bind_reclaim(L);
  return 0;
}

/* expendable(make): a table that is dropped when memory is short, and that `make()` then gives anew. */
static int expendable(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, EXPENDABLE);
  if (!lua_isnil(L, -1)) return 1;
  lua_pushvalue(L, 1);
  lua_call(L, 0, 1);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, EXPENDABLE);
  return 1;
}

/* Frees the working memory that is kept for the next run. */
static int trim(lua_State *L) {
  lt_runtime_trim(lt_bind_runtime(L));
  return 0;
}

/* glibc merges the small blocks that were freed only at the next large allocation, which after a sweep of the
   collector takes milliseconds. Making one often keeps each short. */
static int merge_freed(lua_State *L) {
  (void)L;
  void *volatile block = malloc(LARGE_ALLOCATION);
  free(block);
  return 0;
}

/* collect_ahead(time, paced): makes a collection now if one is due, and lets none fall due before that time.
   If `paced`, it only tells whether one is due, unless the caller's steps have fallen far behind. */
static int collect_ahead(lua_State *L) {
  double time = luaL_checknumber(L, 1);
  holder *self = holder_of(L);
  self->paced = lua_toboolean(L, 2);
  collect_if_grown(L, self, self->runtime->heap->used / (self->paced ? PACED_SLACK : 1));
  self->quiet_until = time;
  lua_pushboolean(L, has_grown(self, self->runtime->heap->used));
  return 1;
}

/* The caller has finished a cycle of the collector. */
static int note_collection(lua_State *L) {
  holder *self = holder_of(L);
  self->low_water = self->runtime->heap->used;
  return 0;
}

/* expect_growth(bytes): up to that much is about to be taken and kept; 0 says that it has been. The
   collections that this would bring give way to one now, or to none if there is little to free. */
static int expect_growth(lua_State *L) {
  size_t bytes = (size_t)fmin(luaL_checknumber(L, 1), (double)(SIZE_MAX / 4));
  holder *self = holder_of(L);
  size_t used = self->runtime->heap->used, kept = used < self->expected ? used : self->expected;
  if (kept > self->low_water) self->low_water = kept;
  self->expected = 0;
  if (bytes == 0) return 0;
  bool paced = self->paced && lt_clock() < self->quiet_until;
  if (!paced && used - self->runtime->blis_bytes > LEAST_GROWTH) collect_if_grown(L, self, used + bytes);
  self->expected = self->low_water + bytes;
  return 0;
}

static int reset_peak(lua_State *L) {
  lt_heap *heap = lt_bind_heap(L);
  heap->peak = heap->used;
  return 0;
}

/* plan_failure(n): for tests, the nth allocation from now fails. Returns what was left of the last plan. */
static int plan_failure(lua_State *L) {
  lua_pushinteger(L, atomic_exchange(&lt_bind_heap(L)->failure_planned, luaL_checkinteger(L, 1)));
  return 1;
}

static void create_runtime(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}};
  lt_os_pin_module();
  lt_lua_define_class(L, RUNTIME_CLASS, none, close_runtime);
  holder *self = lt_lua_new_object(L, RUNTIME_CLASS, sizeof *self);
  lt_error error;
  lt_bind_check(L, lt_runtime_new(&self->runtime, &error), &error);
  lua_setfield(L, LUA_REGISTRYINDEX, RUNTIME);
}

void lt_open_runtime(lua_State *L) {
  static const luaL_Reg functions[] = {{"clock", now},
                                       {"thread_clock", thread_clock},
                                       {"threads", threads},
                                       {"processor", processor},
                                       {"memory", memory},
                                       {"set_memory_limit", set_memory_limit},
                                       {"set_transport", set_transport},
                                       {"reclaim", reclaim},
                                       {"trim", trim},
                                       {"expendable", expendable},
                                       {"merge_freed", merge_freed},
                                       {"collect_ahead", collect_ahead},
                                       {"note_collection", note_collection},
                                       {"expect_growth", expect_growth},
                                       {"reset_peak", reset_peak},
                                       {"plan_failure", plan_failure},
                                       {NULL, NULL}};
  lt_lua_set_functions(L, functions);
  lua_getfield(L, LUA_REGISTRYINDEX, RUNTIME);
  if (lua_isnil(L, -1)) create_runtime(L);
  lua_pop(L, 1);
}
