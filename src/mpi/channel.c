#include "mpi/channel.h"

#include "base/cpu.h"
#include "base/sizes.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it doesn't know that MPI_Test completes a request

/* A wait spins for this long, and then sleeps between looks: for a fraction of the time so far, at most. */
#define SPIN_SECONDS 0.02
#define NAP_FRACTION 0.01
#define LONGEST_NAP 1e-3

typedef enum { WORKING, ENDED, FAILED } condition;

typedef struct {
  int64_t condition;
  uint64_t witnessed;
  lt_stamp stamp;
} header;

typedef struct {
  header header;
  _Alignas(64) char data[LT_MESSAGE_BYTES];
} message;

/* The messages are made at the first round with that process. */
struct lt_peer {
  message *outgoing, *incoming;
  MPI_Request send, receive;
};

lt_status lt_mpi_check(int code, lt_error *error) {
  if (code == MPI_SUCCESS) return LT_OK;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  return lt_fail(error, LT_IO, "MPI failed: %s", text);
}

/* Keeps the first failure, and tells every other process, since any of them may be waiting for this one. */
static lt_status fail(lt_channel *self, const lt_error *error) {
  static const header notice = {.condition = FAILED};
  self->failed = true;
  self->failure = *error;
  for (int rank = 0; rank < self->transport.size; rank++) {
    if (rank == self->transport.rank) continue;
    MPI_Request request;
    if (MPI_Isend(&notice, sizeof notice, MPI_BYTE, rank, 0, self->communicator, &request) == MPI_SUCCESS)
      MPI_Request_free(&request);
  }
  return LT_IO;
}

static lt_status check_usable(const lt_channel *self, lt_error *error) {
  int finalized = 0;
  if (!pthread_equal(self->owner, pthread_self()))
    return lt_fail(error, LT_INVALID, "only the thread that joined the MPI job can reach other ranks");
  if (MPI_Finalized(&finalized) != MPI_SUCCESS || finalized)
    return lt_fail(error, LT_INVALID, "the host has finalized MPI");
  if (self->failed)
    return lt_fail(error, LT_IO, "the job cannot go on after its earlier failure: %s", self->failure.message);
  return LT_OK;
}

static lt_status send_to(lt_channel *self, int rank, header head, const char *data, size_t bytes,
                         lt_error *error) {
  lt_peer *peer = &self->peers[rank];
  if (!peer->outgoing) peer->outgoing = aligned_alloc(_Alignof(message), 2 * sizeof(message));
  if (!peer->outgoing) return lt_fail(error, LT_NO_MEMORY, "out of memory");
  peer->incoming = peer->outgoing + 1;
  peer->outgoing->header = head;
  peer->outgoing->header.witnessed = self->transport.witnessed[rank];
  memcpy(peer->outgoing->data, data, bytes);
  int length = (int)(offsetof(message, data) + bytes);
  self->bytes_sent += length;
  MPI_Comm all = self->communicator;
  LT_TRY(lt_mpi_check(MPI_Irecv(peer->incoming, sizeof(message), MPI_BYTE, rank, 0, all, &peer->receive),
                      error));
  return lt_mpi_check(MPI_Isend(peer->outgoing, length, MPI_BYTE, rank, 0, all, &peer->send), error);
}

static lt_status send_round(lt_channel *self, const lt_round *round, condition own, lt_error *error) {
  if (self->group.size > 0)
    return lt_fail(
        error, LT_INVALID,
        "rank %d left a collective unfinished: a job was cancelled, or is still in the middle of it",
        self->transport.rank);
  self->group = round->group;
  self->posted_at = lt_clock();
  for (int member = 0; member < round->group.size; member++) {
    int rank = lt_group_process(round->group, member);
    int64_t skipped = lt_min((int64_t)round->share * member, (int64_t)round->bytes);
    size_t left = round->bytes - (size_t)skipped,
           bytes = round->share && round->share < left ? round->share : left;
    header head = {.condition = own, .stamp = round->stamp};
    if (rank != self->transport.rank) LT_TRY(send_to(self, rank, head, round->data + skipped, bytes, error));
  }
  return LT_OK;
}

static lt_status compare(const header *own, int rank, const header *other, int other_rank, lt_error *error) {
  const lt_stamp *here = &own->stamp, *there = &other->stamp;
  if (other->condition == FAILED) return lt_fail(error, LT_IO, "rank %d has failed", other_rank);
  if (other->condition != own->condition)
    return lt_fail(error, LT_IO,
                   "rank %d has ended while rank %d waits for it: every rank must make the same calls",
                   own->condition == ENDED ? rank : other_rank, own->condition == ENDED ? other_rank : rank);
  if (own->condition == ENDED) return LT_OK;
  if (here->layout != there->layout && here->bytes == there->bytes && here->sequence == there->sequence &&
      memcmp(here->name, there->name, sizeof here->name) == 0)
    return lt_fail(
        error, LT_INVALID,
        "the ranks disagree on the call: ranks %d and %d are at %.15s of different tensors, and must go "
        "through them in one order, as named_parameters does",
        rank, other_rank, here->name);
  if (memcmp(here, there, sizeof *here) != 0)
    return lt_fail(
        error, LT_INVALID,
        "the ranks disagree on the call: rank %d is at %.15s of %lld bytes (collective %lld of its "
        "call), and rank %d at %.15s of %lld bytes (collective %lld)",
        rank, here->name, (long long)here->bytes, (long long)here->sequence + 1, other_rank, there->name,
        (long long)there->bytes, (long long)there->sequence + 1);
  if (own->witnessed != other->witnessed)
    return lt_fail(error, LT_INVALID,
                   "ranks %d and %d disagree on the call: they share a model, but were given different "
                   "tokens or tensors",
                   rank, other_rank);
  return LT_OK;
}

/* Counts the messages that are still to come in, and still to go out. */
static lt_status look(lt_channel *self, int *awaited, int *unsent, lt_error *error) {
  for (int member = 0; member < self->group.size; member++) {
    int rank = lt_group_process(self->group, member), arrived = 0, left = 0;
    if (rank == self->transport.rank) continue;
    lt_peer *peer = &self->peers[rank];
    LT_TRY(lt_mpi_check(MPI_Test(&peer->receive, &arrived, MPI_STATUS_IGNORE), error));
    LT_TRY(lt_mpi_check(MPI_Test(&peer->send, &left, MPI_STATUS_IGNORE), error));
    if (arrived)
      LT_TRY(compare(&peer->outgoing->header, self->transport.rank, &peer->incoming->header, rank, error));
    *awaited += !arrived;
    *unsent += !left;
  }
  return LT_OK;
}

/* MPI's own waits never give up the processor, which starves the very ranks that they wait for. */
static void give_way(double waited, double allowed) {
  double seconds = waited * NAP_FRACTION < LONGEST_NAP ? waited * NAP_FRACTION : LONGEST_NAP;
  if (waited < SPIN_SECONDS || seconds > allowed)
    sched_yield();
  else
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

static lt_status post(lt_transport *transport, const lt_round *round, lt_error *error) {
  lt_channel *self = (lt_channel *)transport;
  LT_TRY(check_usable(self, error));
  self->rounds++;
  return send_round(self, round, WORKING, error) == LT_OK ? LT_OK : fail(self, error);
}

static lt_status await_round(lt_transport *transport, double deadline, bool *over, lt_error *error) {
  lt_channel *self = (lt_channel *)transport;
  LT_TRY(check_usable(self, error));
  for (;;) {
    int awaited = 0, unsent = 0;
    if (look(self, &awaited, &unsent, error) != LT_OK) return fail(self, error);
    *over = awaited + unsent == 0;
    if (*over) self->group.size = 0;
    double now = lt_clock();
    if (*over || now >= deadline) return LT_OK;
    give_way(now - self->posted_at, deadline - now);
  }
}

static const void *received(const lt_transport *transport, int process) {
  return ((const lt_channel *)transport)->peers[process].incoming->data;
}

static lt_status count_neighbours(lt_channel *self, lt_error *error) {
  MPI_Comm machine;
  LT_TRY(lt_mpi_check(
      MPI_Comm_split_type(self->communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine), error));
  LT_TRY(lt_mpi_check(MPI_Comm_size(machine, &self->neighbours), error));
  return lt_mpi_check(MPI_Comm_free(&machine), error);
}

lt_status lt_channel_open(lt_channel *channel, lt_error *error) {
  *channel = (lt_channel){.transport = {.post = post, .wait = await_round, .received = received},
                          .owner = pthread_self()};
  lt_transport *transport = &channel->transport;
  LT_TRY(lt_mpi_check(MPI_Comm_dup(MPI_COMM_WORLD, &channel->communicator), error));
  LT_TRY(lt_mpi_check(MPI_Comm_set_errhandler(channel->communicator, MPI_ERRORS_RETURN), error));
  LT_TRY(lt_mpi_check(MPI_Comm_rank(channel->communicator, &transport->rank), error));
  LT_TRY(lt_mpi_check(MPI_Comm_size(channel->communicator, &transport->size), error));
  LT_TRY(count_neighbours(channel, error));
  channel->peers = calloc((size_t)transport->size, sizeof *channel->peers);
  transport->witnessed = calloc((size_t)transport->size, sizeof *transport->witnessed);
  return channel->peers && transport->witnessed ? LT_OK : lt_fail(error, LT_NO_MEMORY, "out of memory");
}

lt_status lt_channel_take_leave(lt_channel *channel, lt_error *error) {
  lt_round round = {.group = {0, 1, channel->transport.size}, .data = ""};
  bool over = false;
  LT_TRY(check_usable(channel, error));
  LT_TRY(send_round(channel, &round, ENDED, error));
  return await_round(&channel->transport, INFINITY, &over, error);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
