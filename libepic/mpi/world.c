#define _GNU_SOURCE
#include "world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices.h"
#include "groups.h"
#include "pmpi.h"

/* MPI has no timeout, so a correct program may keep a rank waiting for hours. */
#define DEFAULT_TIMEOUT_SECONDS 86400
#define LONGEST_TIMEOUT_SECONDS 1e9
#define DEFAULT_GROUPS 16

enum { HAS_FAULT = 1, HAS_THREADS = 2, HAS_DEVICES = 4, LACKS_PROGRESS = 8, TAKES_ALLTOALL = 16, WRITES_INTO_REQUESTS = 32 };

world_settings world;

/* Nothing is ever sent on it: Open MPI's probe makes no progress if it finds a message. */
static MPI_Comm silent;

/* Not positive if the variable is not a number. */
static double number_in(const char *variable, double usual)
{
    const char *text = getenv(variable);
    char *end = NULL;
    double number = text ? strtod(text, &end) : usual;
    return end && *end ? 0 : number;
}

static bool is_set_to(const char *variable, const char *word) { return getenv(variable) && !strcmp(getenv(variable), word); }

static bool is_one_of(const char *variable, const char *one, const char *other)
{
    return !getenv(variable) || is_set_to(variable, one) || is_set_to(variable, other);
}

/* Returns what is wrong with the environment, or null. mpirun gives other hosts only the variables that it is told to. */
static const char *read_settings(void)
{
    double seconds = number_in("EPIC_MPI_TIMEOUT", DEFAULT_TIMEOUT_SECONDS), groups = number_in("EPIC_MPI_GROUPS", DEFAULT_GROUPS);
    if (!(seconds > 0))
        return "EPIC_MPI_TIMEOUT must be a positive number of seconds";
    if (!(groups >= 1 && groups <= MAX_GROUPS) || groups != (int)groups)
        return "EPIC_MPI_GROUPS must be a whole number from 1 to 256";
    if (!is_one_of("EPIC_MPI_BUFFERS", "any", "host"))
        return "EPIC_MPI_BUFFERS must be any or host";
    if (!is_one_of("EPIC_MPI_ALLTOALL", "mpi", "epic"))
        return "EPIC_MPI_ALLTOALL must be mpi or epic";
    if (!getenv("EPIC_MANAGER") || !getenv("EPIC_JOB"))
        return "EPIC_MANAGER or EPIC_JOB is not set: use `epicc launch --once`, or pass them with `mpirun -x`";
    MPI_Comm parent;
    if (PMPI_Comm_get_parent(&parent) || parent != MPI_COMM_NULL)
        return "it was spawned, and its groups would take the names of its parent's";
    world.options.timeout_ns = 1 + (uint64_t)(1e9 * (seconds < LONGEST_TIMEOUT_SECONDS ? seconds : LONGEST_TIMEOUT_SECONDS));
    world.max_groups = (int)groups;
    return NULL;
}

/* Since Open MPI 5, Fortran's MPI_Ireduce_scatter() takes the request for one of Open MPI's own, and writes beyond the end
 * of a generalized one. We cannot tell who calls. A program that was built with version 4 also runs with 5. */
static bool writes_into_requests(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int major;
    return PMPI_Get_library_version(version, &(int){0}) || sscanf(version, "Open MPI v%d", &major) != 1 || major >= 5;
}

/* Where a result of MPI's is not looked at, in this directory, the error handler has seen any failure. */
bool world_open(bool can_make_progress)
{
    int level, own = 0, any;
    PMPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &world.size);
    PMPI_Query_thread(&level);
    const char *fault = read_settings();
    if (fault) {
        fprintf(stderr, "epic: rank %d leaves all collectives to MPI: %s\n", world.rank, fault);
        own |= HAS_FAULT;
    }
    own |= level == MPI_THREAD_MULTIPLE ? HAS_THREADS : 0;
    own |= !fault && !is_set_to("EPIC_MPI_BUFFERS", "host") && devices_open() ? HAS_DEVICES : 0;
    own |= can_make_progress ? 0 : LACKS_PROGRESS;
    own |= is_set_to("EPIC_MPI_ALLTOALL", "epic") ? TAKES_ALLTOALL : 0;
    own |= writes_into_requests() ? WRITES_INTO_REQUESTS : 0;
    if (NEXT(Allreduce)(&own, &any, 1, MPI_INT, MPI_BOR, MPI_COMM_WORLD) || any & HAS_FAULT ||
        NEXT(Comm_dup)(MPI_COMM_WORLD, &silent))
        return false;
    world.has_threads = any & HAS_THREADS;
    world.has_devices = any & HAS_DEVICES;
    world.takes_nonblocking = !(any & LACKS_PROGRESS);
    world.takes_alltoall = any & TAKES_ALLTOALL;
    world.takes_ireduce_scatter = !(any & WRITES_INTO_REQUESTS);
    return world.is_active = true;
}

void world_close(void)
{
    world.is_active = false;
    PMPI_Comm_free(&silent);
}

void world_let_mpi_progress(void) { PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, silent, &(int){0}, MPI_STATUS_IGNORE); }
