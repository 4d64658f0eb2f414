/* Ranks agree by combining words with a bitwise or, through MPI. */
#ifndef EPIC_BALLOT_H
#define EPIC_BALLOT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "pmpi.h"

typedef struct ballot {
    MPI_Comm comm;
    bool blocks;
    bool is_open;
    MPI_Request request;
    void *words;
    size_t size;
} ballot;

/* If MPI fails, every bit counts as set, which is always the answer that leaves a call to MPI. */
static inline void ballot_spoil(ballot *self)
{
    memset(self->words, 0xFF, self->size);
    self->is_open = false;
}

static inline void ballot_cast(ballot *self, void *words, size_t size)
{
    int count = (int)(size / sizeof(uint64_t));
    self->words = words;
    self->size = size;
    self->is_open = !self->blocks;
    if (self->blocks ? NEXT(Allreduce)(MPI_IN_PLACE, words, count, MPI_UINT64_T, MPI_BOR, self->comm)
                     : NEXT(Iallreduce)(MPI_IN_PLACE, words, count, MPI_UINT64_T, MPI_BOR, self->comm, &self->request))
        ballot_spoil(self);
}

static inline bool ballot_is_open(ballot *self)
{
    int is_over = 0;
    if (self->is_open && PMPI_Test(&self->request, &is_over, MPI_STATUS_IGNORE))
        ballot_spoil(self);
    return self->is_open = self->is_open && !is_over;
}

#endif
