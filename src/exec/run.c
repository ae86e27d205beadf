#include "exec/run.h"

#include <math.h>
#include <string.h>

#define SLOWEST_PAGE_SECONDS 0.01

static size_t aligned(size_t bytes) {
  return (bytes + LT_ALIGNMENT - 1) / LT_ALIGNMENT * LT_ALIGNMENT;
}

static void *carve(char **cursor, size_t bytes) {
  void *part = *cursor;
  *cursor += bytes;
  return part;
}

lt_status lt_run_new(lt_runtime *runtime, lt_run_counts counts, lt_run **run, lt_error *error) {
  size_t words = counts.operands + counts.integers + counts.reals + counts.storages;
  size_t range_bytes = (counts.storages + LT_BLOCK_KINDS) * sizeof(lt_huge_pages);
  size_t bytes = counts.steps * sizeof(lt_step) + counts.tensors * sizeof(lt_tensor) + words * 8;
  char *cursor = lt_allocate(runtime->heap, 1, aligned(sizeof(lt_run)) + bytes + range_bytes, error);
  if (!cursor) return LT_NO_MEMORY;
  lt_run *made = carve(&cursor, aligned(sizeof(lt_run)));
  *made = (lt_run){.runtime = runtime, .counts = counts};
  made->steps = carve(&cursor, counts.steps * sizeof(lt_step));
  made->tensors = carve(&cursor, counts.tensors * sizeof(lt_tensor));
  made->operands = carve(&cursor, counts.operands * 8);
  made->integers = carve(&cursor, counts.integers * 8);
  made->reals = carve(&cursor, counts.reals * 8);
  made->pages.ranges = carve(&cursor, range_bytes);
  made->storages = memset(cursor, 0, counts.storages * 8);
  runtime->references++;
  *run = made;
  return LT_OK;
}

static lt_status name_failure(const lt_op *op, lt_status status, lt_error cause, lt_error *error) {
  return lt_fail(error, status, "%s: %s", op->name, cause.message);
}

lt_status lt_run_add(lt_run *run, size_t index, const lt_op *op, const lt_call *call, lt_error *error) {
  lt_step *step = &run->steps[index];
  *step = (lt_step){.op = op, .call = *call};
  step->call.cpu = &run->runtime->cpu;
  step->call.transport = run->runtime->transport;
  step->call.fault = &run->fault;
  run->step = index;
  lt_status status = op->prepare(&step->call, error);
  if (status != LT_OK) return name_failure(op, status, *error, error);
  return step->call.uses_blis ? lt_runtime_reserve_blis(run->runtime, error) : LT_OK;
}

lt_status lt_run_start(lt_run *run, lt_error *error) {
  const size_t most = (size_t)1 << (sizeof most > 4 ? 48 : 30);
  size_t shared = 0, scratch = 0;
  for (size_t i = 0; i < run->counts.steps; i++) {
    const lt_call *call = &run->steps[i].call;
    shared = call->shared_bytes > shared ? call->shared_bytes : shared;
    scratch = call->scratch_bytes > scratch ? call->scratch_bytes : scratch;
    for (int phase = 0; phase < LT_MAX_PHASES; phase++) run->uses_pool |= call->tiles[phase] > 1;
  }
  if (shared > most || scratch > most)
    return lt_fail(error, LT_NO_MEMORY, "out of memory: the sizes are too large");
  run->step = 0;
  run->threads = lt_pool_threads(run->runtime->pool);
  run->scratch_stride = aligned(scratch);
  lt_block *block = &run->blocks[LT_SCRATCH];
  LT_TRY(lt_runtime_take(run->runtime, LT_SCRATCH,
                         aligned(shared) + run->scratch_stride * (size_t)run->threads, block, error));
  for (size_t i = 0; i < run->counts.steps; i++) run->steps[i].call.shared = block->data;
  run->scratch = block->data + aligned(shared);
  for (int kind = 0; kind < LT_BLOCK_KINDS; kind++) lt_pages_add(&run->pages, run->blocks[kind].data);
  for (size_t i = 0; i < run->counts.storages; i++) lt_pages_add(&run->pages, run->storages[i]);
  run->uses_pool |= run->pages.count > 1;
  return LT_OK;
}

static void run_tile(void *context, int64_t tile, int thread) {
  const lt_run *run = context;
  const lt_step *step = &run->steps[run->step];
  step->op->run_tile(&step->call, run->phase, tile, run->scratch + run->scratch_stride * (size_t)thread);
}

/* Moves on to the next phase that has tiles left. False at the end. */
static bool find_work(lt_run *run) {
  for (; run->step < run->counts.steps; run->step++, run->phase = 0)
    for (; run->phase < LT_MAX_PHASES; run->phase++, run->tile = 0)
      if (run->tile < run->steps[run->step].call.tiles[run->phase]) return true;
  return false;
}

static void run_on_pool(lt_run *run, const lt_call *call, double deadline) {
  if (call->uses_blis && lt_runtime_probe_blis(run->runtime, &run->fault.error) != LT_OK) {
    run->fault.raised = true;
    return;
  }
  lt_batch batch = {run_tile, run, call->tiles[run->phase], run->threads, deadline, &run->stop, run->tile};
  lt_pool_run(run->runtime->pool, &batch);
  run->tile = batch.next;
}

/* Runs one tile of a collective: posts its messages, waits for the other ranks', and takes those in. If the
   deadline comes first, the next call goes on waiting. */
static lt_status run_round(lt_run *run, const lt_call *call, double deadline, lt_error *error) {
  if (!run->posted) {
    lt_round round = call->round(call, run->tile);
    round.stamp.sequence = run->collectives;
    LT_TRY(call->transport->post(call->transport, &round, error));
  }
  bool over = false;
  LT_TRY(call->transport->wait(call->transport, deadline, &over, error));
  run->posted = !over;
  if (over) run_tile(run, run->tile++, 0);
  if (run->tile == call->tiles[run->phase]) run->collectives++;
  return LT_OK;
}

/* Runs tiles until the end or the deadline. A background thread stops before a collective, since only the Lua
   state's own thread may use the MPI transport. */
static void drive(lt_run *run, double deadline, bool in_background) {
  double now = lt_clock();
  while (!run->fault.raised && find_work(run)) {
    lt_step *step = &run->steps[run->step];
    if (step->call.round && in_background) return;
    if (!step->call.round)
      run_on_pool(run, &step->call, deadline);
    else if (run_round(run, &step->call, deadline, &run->fault.error) != LT_OK)
      run->fault.raised = true;
    double before = now;
    now = lt_clock();
    step->seconds += now - before;
    if (now >= deadline || run->stop) return;
  }
}

static void *drive_to_the_end(void *argument) {
  lt_run *run = argument;
  lt_pages_touch(&run->pages, run->runtime->pool, run->threads, INFINITY, &run->stop);
  drive(run, INFINITY, true);
  return NULL;
}

static bool start_driver(lt_run *run, void *(*body)(void *)) {
  if (!lt_thread_start(&run->driver, body, run)) return false;
  run->driver_process = lt_os_process();
  return true;
}

static void stop_driver(lt_run *run) {
  if (!run->driver_process) return;
  run->stop = true;
  if (run->driver_process == lt_os_process()) pthread_join(run->driver, NULL);
  run->driver_process = 0;
  run->stop = false;
}

/* Prefaults the run's new pages on a background thread. It uses one thread fewer than the run, since a core
   that is blocked in a hypervisor's page fault cannot run the caller. */
static void *touch_for_a_while(void *argument) {
  lt_run *run = argument;
  lt_pages_touch(&run->pages, run->runtime->pool, run->threads - 1, run->touch_until, &run->stop);
  run->touching = false;
  return NULL;
}

/* Waits for the background thread to finish prefaulting, and joins it. False if the deadline comes first. */
static bool outwait_driver(lt_run *run, double deadline) {
  while (run->touching && run->driver_process == lt_os_process()) {
    if (lt_clock() >= deadline) return false;
    lt_os_yield();
  }
  stop_driver(run);
  return true;
}

/* Prefaults the run's new pages, and tells whether all are done. One page fault can take milliseconds, so
   when the deadline is near a background thread takes the faults, and the caller returns on time without it.
   */
static bool await_pages(lt_run *run, double deadline, bool background) {
  if (lt_pages_done(&run->pages)) return true;
  run->touch_until = background ? INFINITY : deadline;
  run->touching = true;
  bool near = deadline < lt_clock() + SLOWEST_PAGE_SECONDS;
  if (near && run->threads > 1 && start_driver(run, touch_for_a_while))
    return outwait_driver(run, deadline) && lt_pages_done(&run->pages);
  run->touching = false;
  lt_pages_touch(&run->pages, run->runtime->pool, run->threads, deadline, &run->stop);
  return lt_pages_done(&run->pages);
}

lt_status lt_run_advance(lt_run *run, double deadline, bool background, bool *finished, lt_error *error) {
  if (run->uses_pool) lt_pool_adopt(run->runtime->pool);
  if (outwait_driver(run, deadline) && await_pages(run, deadline, background)) drive(run, deadline, false);
  if (run->fault.raised) return name_failure(run->steps[run->step].op, LT_INVALID, run->fault.error, error);
  *finished = !find_work(run);
  if (!*finished && background && !run->driver_process) start_driver(run, drive_to_the_end);
  return LT_OK;
}

void lt_run_free(lt_run *run) {
  if (!run) return;
  stop_driver(run);
  for (size_t i = 0; i < run->counts.storages; i++) lt_storage_release(run->storages[i]);
  bool finished = run->step == run->counts.steps;
  for (int kind = 0; kind < LT_BLOCK_KINDS; kind++) {
    if (finished)
      lt_runtime_give_back(run->runtime, kind, run->blocks[kind]);
    else
      lt_free(run->blocks[kind].data);
  }
  lt_runtime_release(run->runtime);
  lt_free(run);
}
