/* LD_PRELOAD this into an MPI program. It takes the collectives that switches can do, and passes everything else on to
 * MPI. Every rank must come to the same decision about a call. This file has the life of MPI and of its communicators. */
#define _GNU_SOURCE
#include "requests.h"
#include "world.h"

/* MPI_Finalize() deletes the attributes of MPI_COMM_SELF first, and ours last, after any collectives in the others'. */
static int finalize(MPI_Comm comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)value, (void)context;
    if (reasons_gather())
        groups_report(reasons_report);
    if (world.takes_nonblocking)
        requests_close();
    communicators_close();
    groups_close();
    world_close();
    return MPI_SUCCESS;
}

/* A nonblocking call cannot wait for a communicator's private copy, so that is made along with the communicator.
 * One from MPI_Comm_idup() gets none: making it later could wait on another MPI_Comm_idup() that is still pending. */
static int adopt(int error, const MPI_Comm *comm)
{
    communicator *self = error ? NULL : communicator_of(*comm);
    if (self)
        communicator_copy(self);
    return error;
}

static int initialize(int error)
{
    if (error || world.is_active || !world_open(requests_can_make_progress()))
        return error;
    communicators_open();
    if (world.takes_nonblocking)
        requests_open();
    int key;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    return adopt(MPI_SUCCESS, &(MPI_Comm){MPI_COMM_WORLD});
}

int MPI_Init(int *argc, char ***argv) { return initialize(NEXT(Init)(argc, argv)); }
ALSO_AS_PMPI(Init);

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *given) { return initialize(NEXT(Init_thread)(argc, argv, wanted, given)); }
ALSO_AS_PMPI(Init_thread);

#define CONSTRUCTOR(name, parameters, ...) \
    int MPI_##name parameters { return adopt(NEXT(name)(__VA_ARGS__, made), made); } \
    ALSO_AS_PMPI(name)

CONSTRUCTOR(Comm_dup, (MPI_Comm comm, MPI_Comm *made), comm);
CONSTRUCTOR(Comm_dup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made), comm, info);
CONSTRUCTOR(Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm *made), comm, color, key);
CONSTRUCTOR(Comm_split_type, (MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made), comm, type, key, info);
CONSTRUCTOR(Comm_create, (MPI_Comm comm, MPI_Group ranks, MPI_Comm *made), comm, ranks);
CONSTRUCTOR(Comm_create_group, (MPI_Comm comm, MPI_Group ranks, int tag, MPI_Comm *made), comm, ranks, tag);
CONSTRUCTOR(Intercomm_merge, (MPI_Comm comm, int is_high, MPI_Comm *made), comm, is_high);
CONSTRUCTOR(Cart_create, (MPI_Comm comm, int axes, const int sizes[], const int wraps[], int reorders, MPI_Comm *made),
            comm, axes, sizes, wraps, reorders);
CONSTRUCTOR(Cart_sub, (MPI_Comm comm, const int kept[], MPI_Comm *made), comm, kept);
CONSTRUCTOR(Graph_create, (MPI_Comm comm, int nodes, const int index[], const int edges[], int reorders, MPI_Comm *made),
            comm, nodes, index, edges, reorders);
CONSTRUCTOR(Dist_graph_create, (MPI_Comm comm, int count, const int sources[], const int degrees[], const int targets[],
                                const int weights[], MPI_Info info, int reorders, MPI_Comm *made),
            comm, count, sources, degrees, targets, weights, info, reorders);
CONSTRUCTOR(Dist_graph_create_adjacent, (MPI_Comm comm, int in, const int sources[], const int in_weights[], int out,
                                         const int targets[], const int out_weights[], MPI_Info info, int reorders, MPI_Comm *made),
            comm, in, sources, in_weights, out, targets, out_weights, info, reorders);
