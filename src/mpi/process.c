#include "mpi/process.h"

#include "base/cpu.h"
#include "base/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* MPI is initialised once in a process, however many Lua states it has, and outlives them. */
static struct { // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
  pthread_mutex_t lock;
  pid_t id; /* 0 until it has tried to join */
  atomic_bool initialised;
  double patience;
  lt_status status;
  lt_error failure;
  lt_channel channel;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void nap(long milliseconds) {
  nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

/* A launcher stops the other processes when one leaves without finalizing. The nap lets it pass our output on
   before that. */
static _Noreturn void end_job(int status) {
  (void)fflush(NULL);
  nap(100);
  _exit(status);
}

/* MPI_Init waits for ever for a process that ended before it got there, and no launcher minds. */
static void *watch_joining(void *unused) {
  double deadline = lt_clock() + process.patience;
  while (!process.initialised && lt_clock() < deadline) nap(5);
  if (process.initialised) return unused;
  (void)fprintf(stderr,
                "lunatensor: the other ranks have not all joined within %g s, so the job ends. One may have "
                "ended early; if it is only slow, raise LUNATENSOR_MPI_TIMEOUT\n",
                process.patience);
  end_job(EXIT_FAILURE);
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
    MPI_Finalize();
    return;
  }
  (void)fprintf(stderr, "lunatensor: rank %d ends the job: %s\n", process.channel.transport.rank,
                error.message);
  end_job(status != 0 ? status : EXIT_FAILURE);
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

static lt_status initialise(lt_error *error) {
  pthread_t watcher;
  int granted = 0;
  bool watched = lt_thread_start(&watcher, watch_joining, NULL);
  int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
  process.initialised = true;
  if (watched) pthread_join(watcher, NULL);
  LT_TRY(lt_mpi_check(code, error));
  leave_at_exit();
  if (granted < MPI_THREAD_FUNNELED) return lt_fail(error, LT_INVALID, "this MPI allows no other threads");
  return LT_OK;
}

static lt_status join(lt_error *error) {
  int initialised = 0, finalized = 0;
  LT_TRY(lt_mpi_check(MPI_Initialized(&initialised), error));
  LT_TRY(lt_mpi_check(MPI_Finalized(&finalized), error));
  if (finalized) return lt_fail(error, LT_INVALID, "the host has finalized MPI");
  if (!initialised) LT_TRY(initialise(error));
  return lt_channel_open(&process.channel, error);
}

lt_status lt_process_join(double patience, lt_channel **channel, lt_error *error) {
  pthread_mutex_lock(&process.lock);
  if (!process.id) {
    process.id = getpid();
    process.patience = patience;
    process.status = join(&process.failure);
  }
  pthread_mutex_unlock(&process.lock);
  *channel = &process.channel;
  *error = process.failure;
  return process.status;
}
