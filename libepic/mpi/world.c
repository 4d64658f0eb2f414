#include "world.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "tables.h"

#define PROGRESS_INTERVAL_NS 1000000
#define COUNT_BITS 40

/* MPI has no timeout, so a correct program may keep a rank waiting for hours. */
#define DEFAULT_TIMEOUT_SECONDS 86400
#define LONGEST_TIMEOUT_SECONDS 1e9

int world_rank, world_size;
static epic_comm *world;
static bool has_tried;

/* Nothing is ever sent on it: Open MPI's probe makes no progress if it finds a message. */
static MPI_Comm silent;

/* Bit n is set if the switches run counts of n bits. It is filled in once, because epic_algorithm_for() changes its
 * answer when a switch fails, and not on all ranks between the same two calls. */
static uint64_t offloaded[KIND_COUNT][TYPE_COUNT][OP_COUNT];

static void note_what_switches_run(void)
{
    for (epic_kind kind = 0; kind < KIND_COUNT; kind++)
        for (epic_type type = 0; type < TYPE_COUNT; type++)
            for (epic_op op = 0; op < OP_COUNT; op++)
                for (unsigned bits = 0; bits <= COUNT_BITS; bits++) {
                    epic_call call = {.kind = kind, .type = type, .op = op, .algorithm = EPIC_AUTO, .count = 1ull << bits >> 1};
                    epic_algorithm algorithm = epic_algorithm_for(world, &call);
                    offloaded[kind][type][op] |= (uint64_t)(algorithm != EPIC_RING && algorithm != EPIC_DOUBLING) << bits;
                }
}

/* Returns what is wrong with the environment, or null. mpirun gives other hosts only the variables that it is told to. */
static const char *read_settings(epic_options *options)
{
    const char *text = getenv("EPIC_MPI_TIMEOUT");
    char *end = NULL;
    double seconds = text ? strtod(text, &end) : DEFAULT_TIMEOUT_SECONDS;
    if (!(seconds > 0) || (end && *end))
        return "EPIC_MPI_TIMEOUT must be a positive number of seconds";
    options->timeout_ns = 1 + (uint64_t)(1e9 * (seconds < LONGEST_TIMEOUT_SECONDS ? seconds : LONGEST_TIMEOUT_SECONDS));
    if (!getenv("EPIC_MANAGER") || !getenv("EPIC_JOB"))
        return "EPIC_MANAGER or EPIC_JOB is not set: use `epicc launch --once`, or pass them with `mpirun -x`";
    return NULL;
}

static bool all_succeeded(const char *fault)
{
    if (fault)
        fprintf(stderr, "epic: rank %d leaves all collectives to MPI: %s\n", world_rank, fault);
    int failed = fault != NULL, any_failed;
    return !PMPI_Allreduce(&failed, &any_failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD) && !any_failed;
}

static void leave(void)
{
    epic_close(world);
    world = NULL;
}

/* Where a result of MPI's is not looked at, here and in preload.c, the error handler has seen any failure. */
bool world_connect(void)
{
    if (has_tried)
        return world;
    has_tried = true;
    PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &world_size);
    /* The ranks meet in MPI first. Joining lets no message of MPI's move, and a peer may be waiting for one. */
    epic_options options = {0};
    if (!all_succeeded(read_settings(&options)))
        return false;
    epic_status status = epic_connect((uint32_t)world_rank, (uint32_t)world_size, &options, &world);
    if (!status)
        note_what_switches_run();
    /* A duplicate would run the program's attribute callbacks. */
    if (!all_succeeded(status ? epic_error(world) : NULL) ||
        !all_succeeded(PMPI_Comm_split(MPI_COMM_WORLD, 0, world_rank, &silent) ? "MPI cannot make a communicator" : NULL))
        leave();
    return world;
}

/* On the hosts, MPI's own algorithms are as good as ours. */
bool world_takes(const epic_call *call)
{
    int bits = call->count ? 64 - __builtin_clzll(call->count) : 0;
    return call->root < (uint32_t)world_size && bits <= COUNT_BITS && offloaded[call->kind][call->type][call->op] >> bits & 1;
}

int world_fail(int code, const char *reason)
{
    fprintf(stderr, "epic: rank %d: %s\n", world_rank, reason);
    epic_abort(world); /* If the handler returns, the others must not take this rank's next call for this one. */
    PMPI_Comm_call_errhandler(MPI_COMM_WORLD, code);
    return code;
}

/* MPI is let in now and then, since a peer may be waiting for one of this rank's earlier sends. */
int world_run(const epic_call *call, const void *input, void *output)
{
    epic_status status = epic_start(world, call, input, output);
    if (!status)
        for (int flag; (status = epic_wait(world, PROGRESS_INTERVAL_NS)) == EPIC_PENDING;)
            PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, silent, &flag, MPI_STATUS_IGNORE);
    return status ? world_fail(status == EPIC_ERROR_ARGUMENT ? MPI_ERR_BUFFER : MPI_ERR_OTHER, epic_error(world)) : MPI_SUCCESS;
}

void world_close(void)
{
    if (world)
        PMPI_Comm_free(&silent);
    leave();
    has_tried = true;
}
