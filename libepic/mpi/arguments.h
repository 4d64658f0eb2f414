/* The arguments of an MPI collective, and the call of ours that they stand for. */
#ifndef EPIC_ARGUMENTS_H
#define EPIC_ARGUMENTS_H

#include <mpi.h>
#include <stdbool.h>

#include "reasons.h"

#pragma GCC visibility push(hidden)

/* `count` items of a datatype. */
typedef struct mpi_buffer {
    void *start;
    int count;
    MPI_Datatype datatype;
} mpi_buffer;

typedef struct mpi_call {
    epic_kind kind;
    mpi_buffer input, output; /* Where MPI takes one count and datatype, both have them. A broadcast is in place. */
    bool has_counts;          /* It is MPI_Reduce_scatter(), which has `counts` instead. */
    const int *counts;
    MPI_Op op;
    int root;
    int rank, size; /* In its communicator. */
} mpi_call;

/* Returns why only MPI can run it, which rests only on what MPI requires to be the same on all ranks. Unless the call is
 * invalid, the plan has a kind and a type either way, and `bytes` is the size of a rank's input. */
reason arguments_plan(const mpi_call *call, epic_call *plan, uint64_t *bytes);

bool arguments_are_on_device(const mpi_call *call);

/* Has MPI itself run it, or only start it if there is a `request`. */
int arguments_pass_to_mpi(const mpi_call *call, MPI_Comm comm, MPI_Request *request);

/* In bytes. It is negative if the buffer is invalid. */
int64_t buffer_size(mpi_buffer buffer);

/* Ours for a datatype whose items are one number or, if complex, two. Returns how many, or 0 and bytes for any other. */
int datatype_numbers(MPI_Datatype datatype, epic_type *type);

bool datatype_is_predefined(MPI_Datatype datatype);

#pragma GCC visibility pop

#endif
