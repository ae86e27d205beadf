#include "mpi/process.h"

#include "base/cpu.h"
#include "base/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { FINALIZE_SECONDS = 10 };

/* MPI is initialised once in a process, however many Lua states it has, and outlives them. */
static struct { // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
  pthread_mutex_t lock;
  pid_t id; /* 0 until it has tried to join */
  lt_status status;
  lt_error failure;
  lt_channel channel;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void nap(long milliseconds) {
  nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

/* Ends the process unless a call that cannot be interrupted returns in time. */
typedef struct {
  double seconds;
  const char *complaint;
  atomic_bool returned;
  bool started;
  pthread_t thread;
} watchdog;

static void *keep_watch(void *argument) {
  const watchdog *self = argument;
  double deadline = lt_clock() + self->seconds;
  while (!self->returned && lt_clock() < deadline) nap(5);
  if (self->returned) return NULL;
  (void)fprintf(stderr, "lunatensor: after %g s, %s\n", self->seconds, self->complaint);
  _exit(EXIT_FAILURE);
}

static void start_watch(watchdog *self) {
  self->started = lt_thread_start(&self->thread, keep_watch, self);
}

static void end_watch(watchdog *self) {
  self->returned = true;
  if (self->started) pthread_join(self->thread, NULL);
}

/* Over TCP, MPICH 4.0 hangs here if one process starts while another is still polling (pmodels/mpich#6596).
   The nap lets them all stop first. */
static void finalize(void) {
  watchdog watch = {.seconds = FINALIZE_SECONDS,
                    .complaint = "MPI_Finalize has not returned, though every rank ended well"};
  if (process.channel.neighbours < process.channel.transport.size) nap(300);
  start_watch(&watch);
  MPI_Finalize();
  end_watch(&watch);
}

/* MPI_Finalize waits for the others, so it is called only once all have ended well. */
static void leave(int status, void *unused) {
  (void)unused;
  int finalized = 0;
  if (process.id != getpid() || MPI_Finalized(&finalized) != MPI_SUCCESS || finalized) return;
  lt_error error = process.failure;
  (void)fflush(NULL);
  if (status != 0) {
    lt_fail(&error, LT_IO, "it exited with status %d", status);
  } else if (process.status == LT_OK && lt_channel_take_leave(&process.channel, &error) == LT_OK) {
    finalize();
    return;
  }
  (void)fprintf(stderr, "lunatensor: rank %d ends the job: %s\n", process.channel.transport.rank,
                error.message);
  nap(100); /* for the launcher to pass the output on */
  MPI_Abort(MPI_COMM_WORLD, status != 0 ? status : EXIT_FAILURE);
}

#ifdef __GLIBC__
static void leave_at_exit(void) {
  on_exit(leave, NULL);
}
#else
/* Without the exit status, the others learn of an error at their next collective. */
static void leave_blindly(void) {
  leave(0, NULL);
}

static void leave_at_exit(void) {
  atexit(leave_blindly);
}
#endif

/* MPI_Init waits for ever for a process that ended before it got there, and no launcher minds. */
static lt_status initialise(double patience, lt_error *error) {
  watchdog watch = {.seconds = patience,
                    .complaint = "the ranks have not all joined, so the job ends. One may have ended early; "
                                 "if it is only slow, raise LUNATENSOR_MPI_TIMEOUT"};
  int granted = 0;
  start_watch(&watch);
  int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
  end_watch(&watch);
  LT_TRY(lt_mpi_check(code, error));
  leave_at_exit();
  if (granted < MPI_THREAD_FUNNELED) return lt_fail(error, LT_INVALID, "this MPI allows no other threads");
  return LT_OK;
}

static lt_status join(double patience, lt_error *error) {
  int initialised = 0, finalized = 0;
  LT_TRY(lt_mpi_check(MPI_Initialized(&initialised), error));
  LT_TRY(lt_mpi_check(MPI_Finalized(&finalized), error));
  if (finalized) return lt_fail(error, LT_INVALID, "the host has finalized MPI");
  if (!initialised) LT_TRY(initialise(patience, error));
  return lt_channel_open(&process.channel, error);
}

lt_status lt_process_join(double patience, lt_channel **channel, lt_error *error) {
  pthread_mutex_lock(&process.lock);
  if (!process.id) {
    process.id = getpid();
    process.status = join(patience, &process.failure);
  }
  pthread_mutex_unlock(&process.lock);
  *channel = &process.channel;
  *error = process.failure;
  return process.status;
}
