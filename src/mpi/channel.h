/* The transport over MPI. It uses only point-to-point messages, and always listens for the longest one, so
   processes that disagree find out from the stamps rather than hang or overrun a buffer. */
#ifndef LT_MPI_CHANNEL_H
#define LT_MPI_CHANNEL_H

#include "base/transport.h"

#include <mpi.h>
#include <pthread.h>

typedef struct lt_peer lt_peer;

typedef struct {
  lt_transport transport;
  MPI_Comm communicator;
  pthread_t owner; /* the one thread that calls MPI */
  lt_peer *peers;  /* by rank */
  int neighbours;  /* the processes on this machine, this one included */

  lt_group group; /* of the round under way; of size 0 between rounds */
  double posted_at;
  bool failed;
  lt_error failure;

  int64_t rounds, bytes_sent;
} lt_channel;

/* Every process calls it, once MPI is initialised. A channel lasts as long as the process, since MPI may hold
   its buffers until then. */
lt_status lt_channel_open(lt_channel *channel, lt_error *error);

/* Tells the others that this process has ended, and waits until they all say the same. */
lt_status lt_channel_take_leave(lt_channel *channel, lt_error *error);

/* LT_OK for MPI_SUCCESS, and otherwise MPI's own message. */
lt_status lt_mpi_check(int code, lt_error *error);

#endif
