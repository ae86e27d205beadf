/* How processes reach each other: a table of functions, so that the core links no MPI.

   All traffic goes in rounds. In a round, each member of a group sends one message to each of the others.
   A message carries the sender's stamp, and a round fails unless all stamps agree. After a failure the
   processes are out of step, so every later round fails too, on all of them. */
#ifndef LT_BASE_TRANSPORT_H
#define LT_BASE_TRANSPORT_H

#include "base/status.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most that a message holds. Longer data takes several rounds, so buffers stay small. */
enum { LT_MESSAGE_BYTES = 1 << 20 };

/* The processes first, first + stride, and so on. */
typedef struct {
  int first, stride, size;
} lt_group;

static inline int lt_group_process(lt_group group, int member) {
  return group.first + member * group.stride;
}

/* What a process believes that it is doing. */
typedef struct {
  char name[16];
  int64_t bytes;    /* of the result */
  int64_t sequence; /* how many collectives come before it in its run */
  uint64_t layout;  /* a hash of the group, the shape and the ranges */
} lt_stamp;

typedef struct {
  lt_group group;
  lt_stamp stamp;
  const char *data;
  size_t bytes;
  size_t share; /* if not 0, member i is sent only the ith run of this many bytes */
} lt_round;

typedef struct lt_transport {
  int rank, size;
  /* For each process, a hash of the data that it and this one must have had alike. Rounds compare it too. */
  _Atomic uint64_t *witnessed;

  /* Copies the data and starts to send it. One round is under way at a time. */
  lt_status (*post)(struct lt_transport *self, const lt_round *round, lt_error *error);
  /* Returns when the round is over, or at the deadline on lt_clock. */
  lt_status (*wait)(struct lt_transport *self, double deadline, bool *over, lt_error *error);
  /* What a process sent in the last round, at the start of LT_MESSAGE_BYTES readable bytes. */
  const void *(*received)(const struct lt_transport *self, int process);
} lt_transport;

#endif
