/* This process's part in an MPI job, from joining it to the exit.

   A launcher ends a job only when a process dies, and a process that is stuck in MPI cannot raise an error.
   So this file, alone in the library, may print a line and end the process. It does neither if the host
   initialised MPI, and so owns the job. */
#ifndef LT_MPI_PROCESS_H
#define LT_MPI_PROCESS_H

#include "mpi/channel.h"

/* Joins the job at the first call, and gives the same channel or the same failure ever after. If the others
   haven't all joined within `patience` seconds, it ends the process. */
lt_status lt_process_join(double patience, lt_channel **channel, lt_error *error);

#endif
