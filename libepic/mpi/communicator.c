#define _GNU_SOURCE
#include "communicator.h"

#include <stdio.h>
#include <stdlib.h>

#include "world.h"

/* MPI has room for only so many communicators, and the copies must not take much of it. */
#define MAX_COPIES 1024

static int key;
static _Atomic int copies;

void communicator_release(communicator *self)
{
    if (--self->references)
        return;
    group_release(self->blocking.group);
    group_release(self->nonblocking.group);
    if (self->has_copy) {
        PMPI_Comm_free(&self->nonblocking.ballot.comm);
        copies--;
    }
    free(self->members.ranks);
    free(self);
}

static int forget(MPI_Comm comm, int keyval, void *value, void *context)
{
    (void)comm, (void)keyval, (void)context;
    communicator_release(value);
    return MPI_SUCCESS;
}

void communicators_open(void) { PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, NULL); }

void communicators_close(void)
{
    PMPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    PMPI_Comm_free_keyval(&key);
}

/* A rank that went on without it would decide otherwise than the rest. */
static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory) {
        fprintf(stderr, "epic: rank %d: out of memory\n", world.rank);
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    }
    return memory;
}

/* Returns why it can have no group. If any rank is of another job, then every rank finds one that is. */
static reason find_members(MPI_Comm comm, members *found)
{
    int is_inter;
    PMPI_Comm_test_inter(comm, &is_inter);
    PMPI_Comm_rank(comm, &found->own);
    PMPI_Comm_size(comm, &found->size);
    if (is_inter || found->size == 1)
        return is_inter ? INTERCOMMUNICATOR : ONE_RANK;
    int *ranks = allocate((size_t)found->size, sizeof *ranks);
    found->ranks = allocate((size_t)found->size, sizeof *ranks);
    for (int rank = 0; rank < found->size; rank++)
        ranks[rank] = rank;
    MPI_Group own, everyone;
    PMPI_Comm_group(comm, &own);
    PMPI_Comm_group(MPI_COMM_WORLD, &everyone);
    PMPI_Group_translate_ranks(own, found->size, ranks, everyone, found->ranks);
    PMPI_Group_free(&own);
    PMPI_Group_free(&everyone);
    free(ranks);
    for (int rank = 0; rank < found->size; rank++)
        if (found->ranks[rank] == MPI_UNDEFINED)
            return OTHER_JOB;
    return NO_REASON;
}

communicator *communicator_of(MPI_Comm comm)
{
    communicator *self;
    int is_known;
    if (!world.is_active || !comm || comm == MPI_COMM_NULL || PMPI_Comm_get_attr(comm, key, &self, &is_known))
        return NULL;
    if (is_known)
        return self;
    self = allocate(1, sizeof *self);
    self->references = 1;
    self->excluded = find_members(comm, &self->members);
    /* Any collective may synchronize, so ranks that make one blocking call at a time must make them all in one order. */
    self->blocking = (route){.members = &self->members, .shares = !world.has_threads, .ballot = {.comm = comm, .blocks = true}};
    self->nonblocking = (route){.members = &self->members};
    PMPI_Comm_set_attr(comm, key, self);
    return self;
}

/* By splitting, since a duplicate would run the program's attribute callbacks. A rank without room stays out. */
void communicator_copy(communicator *self)
{
    if (self->excluded || !world.takes_nonblocking)
        return;
    MPI_Comm *copy = &self->nonblocking.ballot.comm;
    if (NEXT(Comm_split)(self->blocking.ballot.comm, copies < MAX_COPIES ? 0 : MPI_UNDEFINED, 0, copy) || *copy == MPI_COMM_NULL)
        return;
    int size;
    PMPI_Comm_size(*copy, &size);
    if (size < self->members.size) {
        PMPI_Comm_free(copy);
        return;
    }
    PMPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
    self->has_copy = true;
    copies++;
}
