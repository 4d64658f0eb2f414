#define _GNU_SOURCE
#include "requests.h"

#include <stdlib.h>

#include "call.h"

typedef struct request {
    operation operation;
    MPI_Request handle;
    bool is_in_mpi;
    MPI_Request in_mpi;
    MPI_Datatype kept[2]; /* The program may free its own as soon as the call has started. */
    int kept_count;
    struct request *next;
    int counts[];
} request;

/* It is held while calls advance. They test requests of MPI's, which comes back to make_progress() and finds it taken. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int starting; /* Threads that wait for the lock, which one that spins in MPI would starve. */
static communicator *_Atomic busy;

/* ---- The generalized request. */

static int query(void *state, MPI_Status *status)
{
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    PMPI_Status_set_cancelled(status, 0);
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    return ((request *)state)->operation.error;
}

static int release(void *state)
{
    free(state);
    return MPI_SUCCESS;
}

/* A collective cannot be cancelled. */
static int cancel(void *state, int is_complete)
{
    (void)state, (void)is_complete;
    return MPI_ERR_REQUEST;
}

/* ---- Datatypes. */

/* Not by MPI_Type_dup(), which would run the program's attribute callbacks. */
static int keep_datatype(request *self, mpi_buffer *buffer)
{
    if (buffer->start == MPI_IN_PLACE || datatype_is_predefined(buffer->datatype))
        return MPI_SUCCESS;
    MPI_Datatype *kept = &self->kept[self->kept_count];
    int error = PMPI_Type_contiguous(1, buffer->datatype, kept);
    if (error)
        return error;
    self->kept_count++;
    error = PMPI_Type_commit(kept);
    buffer->datatype = *kept;
    return error;
}

static void free_datatypes(request *self)
{
    while (self->kept_count)
        PMPI_Type_free(&self->kept[--self->kept_count]);
}

/* ---- Progress, under the lock. */

static bool advance(request *self, route *route)
{
    operation *operation = &self->operation;
    if (!route_advance(route, operation, 0))
        return false;
    if (!operation->left)
        return true;
    if (!self->is_in_mpi) {
        self->is_in_mpi = true;
        operation_count(operation);
        if ((operation->error = arguments_pass_to_mpi(&operation->call, route->ballot.comm, &self->in_mpi)))
            return true;
    }
    int is_over = 0;
    return (operation->error = PMPI_Test(&self->in_mpi, &is_over, MPI_STATUS_IGNORE)) || is_over;
}

/* Returns how many calls have ended. A communicator is on the list for as long as it has any. */
static int advance_communicator(communicator *_Atomic *link)
{
    communicator *comm = *link;
    int ended = 0;
    for (bool has_more = true; has_more && advance(comm->first, &comm->nonblocking); ended++) {
        request *over = comm->first;
        if (!(has_more = (comm->first = over->next)))
            *link = comm->next_busy;
        free_datatypes(over);
        communicator_release(comm);
        PMPI_Grequest_complete(over->handle); /* Another thread may free it at once. */
    }
    return ended;
}

static int make_progress(void)
{
    if (!busy || starting || pthread_mutex_trylock(&lock))
        return 0;
    int ended = 0;
    for (communicator *_Atomic *link = &busy; *link;) {
        communicator *comm = *link;
        ended += advance_communicator(link);
        if (*link == comm)
            link = &comm->next_busy;
    }
    pthread_mutex_unlock(&lock);
    return ended;
}

/* A call that is first in its queue starts at once, so that it runs while the program computes. */
static void enqueue(communicator *comm, request *self)
{
    comm->references++;
    starting++;
    pthread_mutex_lock(&lock);
    starting--;
    if (comm->first) {
        comm->last = comm->last->next = self;
    } else {
        comm->first = comm->last = self;
        comm->next_busy = busy;
        busy = comm;
        advance_communicator(&busy);
    }
    pthread_mutex_unlock(&lock);
}

int requests_start(communicator *comm, const operation *planned, MPI_Request *handle)
{
    size_t counts_size = planned->call.has_counts ? (size_t)planned->call.size * sizeof(int) : 0;
    request *self = calloc(1, sizeof *self + counts_size);
    if (!self)
        return MPI_ERR_NO_MEM;
    self->operation = *planned;
    mpi_call *call = &self->operation.call;
    if (call->has_counts)
        call->counts = memcpy(self->counts, call->counts, counts_size);
    int error = MPI_SUCCESS;
    if (epic_has_data(call->kind) && !(error = keep_datatype(self, &call->input)))
        error = keep_datatype(self, &call->output);
    if (error || (error = PMPI_Grequest_start(query, release, cancel, self, &self->handle))) {
        free_datatypes(self);
        free(self);
        return error;
    }
    *handle = self->handle;
    enqueue(comm, self);
    return MPI_SUCCESS;
}

/* ---- Open MPI's own collective components enter its progress engine by these functions. */

typedef int registrar(int (*callback)(void));

static registrar *find(const char *name) { return dlsym(RTLD_DEFAULT, name); }

bool requests_can_make_progress(void) { return find("opal_progress_register") && find("opal_progress_unregister"); }
void requests_open(void) { find("opal_progress_register")(make_progress); }
void requests_close(void) { find("opal_progress_unregister")(make_progress); }
