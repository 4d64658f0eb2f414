/* A communicator: a rank, its network, and the threads that drive it.
 *
 * While a caller waits, its own thread moves the packets, so no step waits for another thread to wake.
 * Otherwise a background thread does, to finish a started call, to resend, and to answer the side channel. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bytes.h"
#include "network.h"
#include "packet_port.h"
#include "probe_file.h"
#include "sizes.h"
#include "spinner.h"

#define DEFAULT_TIMEOUT_NS 600000000000u
#define DEFAULT_FALLBACK_NS 3000000000u
#define MAX_WAIT_NS ((uint64_t)1 << 60)
#define IDLE_INTERVAL_NS 10000000u
#define ABORT_DELAY_NS 100000000u
#define SHORTEST_NAP_NS 100000u
#define LONGEST_NAP_NS 2000000u
#define MIN_LINGER_NS 500000000u
#define LONGEST_LINGER_NS 20000000000u
#define LINGER_RETRIES 8

struct epic_comm {
    epic_network *network; /* Null if it could not be opened. */
    epic_group group;      /* The caller's, in this library's layout. */
    epic_probe *probe;     /* Null if there is nowhere to keep records. */
    int probe_error;       /* The errno that left `probe` null, or 0 if no records were wanted. */
    pid_t owner;
    pthread_mutex_t lock;
    spinner spinner;
    _Atomic bool is_aborting; /* Asks a caller that holds the lock to let go. */
    pthread_t background;
    int stop_event; /* Negative unless the background thread runs. */
    bool has_fallen_back;
    comm_keeper keeper;
    char error[NETWORK_ERROR_SIZE + PATH_MAX]; /* Why it could not be opened, or a timeout and where to learn more. */
};

/* A forked child shares the sockets and the records, but has its own copy of the protocol's state. */
static bool is_inherited(const epic_comm *comm) { return comm->owner != getpid(); }

static void observe(epic_comm *comm, uint64_t now)
{
    probe_observe(comm->probe, now);
    if (comm->network->rank->failover.is_running && !comm->has_fallen_back) {
        comm->has_fallen_back = true;
        if (comm->keeper.on_fallback)
            comm->keeper.on_fallback(comm->keeper.context);
    }
}

/* Sleeps until then, or until a descriptor is readable. Returns whether `stop` is. */
static bool sleep_until(uint64_t deadline, int frames, int stop)
{
    uint64_t now = monotonic_ns(), wait = smaller(deadline > now ? deadline - now : 0, MAX_WAIT_NS);
    struct pollfd watched[] = {{frames, POLLIN, 0}, {stop, POLLIN, 0}};
    /* Failing, as on a signal, only ends the sleep early. */
    ppoll(watched, 2, &(struct timespec){(time_t)(wait / 1000000000u), (long)(wait % 1000000000u)}, NULL);
    if (watched[0].revents & POLLERR)
        socket_clear_error(frames);
    return watched[1].revents;
}

static void *serve_in_background(void *argument)
{
    epic_comm *comm = argument;
    epic_network *network = comm->network;
    int frames = -1;
    for (uint64_t deadline = 0; !sleep_until(deadline, frames, comm->stop_event);) {
        /* While idle it wakes on a timer only. Watching the socket would wake it for each of the caller's packets. */
        frames = -1;
        deadline = monotonic_ns() + IDLE_INTERVAL_NS;
        if (pthread_mutex_trylock(&comm->lock))
            continue;
        if (network->exchange(network)) {
            deadline = 0;
        } else if (network->rank->busy || network->rank->side.cut.is_made || !network->is_quiet(network)) {
            /* Under congestion control, a call can return while its last packets still wait for their turn. */
            frames = network->readable;
            deadline = smaller(deadline, network->deadline(network));
        }
        observe(comm, monotonic_ns());
        pthread_mutex_unlock(&comm->lock);
    }
    return NULL;
}

/* Returns 0 or an errno. */
static int start_background(epic_comm *comm)
{
    if ((comm->stop_event = eventfd(0, EFD_CLOEXEC)) < 0)
        return errno;
    /* Signals belong to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&comm->background, NULL, serve_in_background, comm);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        close(comm->stop_event);
        comm->stop_event = -1;
    }
    return failure;
}

epic_status comm_refuse(epic_status status, const char *reason, epic_comm **opened)
{
    epic_comm *comm = *opened = malloc(sizeof *comm);
    if (!comm)
        return EPIC_ERROR_SYSTEM;
    *comm = (epic_comm){.owner = getpid(), .lock = PTHREAD_MUTEX_INITIALIZER, .stop_event = -1};
    snprintf(comm->error, sizeof comm->error, "%s", reason);
    return status;
}

epic_status comm_open(network_opener *open, void *context, const epic_group *group, uint32_t rank,
                      const epic_options *options, epic_comm **opened, const epic_sizes *sizes)
{
    if (!opened)
        return EPIC_ERROR_ARGUMENT;
    if (comm_refuse(EPIC_OK, "out of memory", opened))
        return EPIC_ERROR_SYSTEM;
    epic_comm *comm = *opened;
    epic_status status = group_copy(&comm->group, group, sizes, 0);
    if (status == EPIC_ERROR_SYSTEM)
        return status;
    epic_options chosen;
    bool is_understood = !status && struct_resize(&chosen, sizeof chosen, options, sizes->options);
    const char *fault = is_understood ? rank_group_fault(&comm->group, rank) : UNKNOWN_FIELDS;
    if (!fault && (unsigned)chosen.tolerance > EPIC_TOLERANCE_RING)
        fault = "the options have an unknown tolerance";
    snprintf(comm->error, sizeof comm->error, "%s", fault ? fault : "");
    if (fault)
        return EPIC_ERROR_ARGUMENT;
    chosen.timeout_ns = chosen.timeout_ns ? smaller(chosen.timeout_ns, MAX_WAIT_NS) : DEFAULT_TIMEOUT_NS;
    chosen.fallback_ns = chosen.fallback_ns ? chosen.fallback_ns : DEFAULT_FALLBACK_NS;
    if (!(comm->network = open(context, &comm->group, rank, &chosen, comm->error)))
        return EPIC_ERROR_SYSTEM;
    *comm->error = 0;
    comm->probe = probe_file_open(getenv("EPIC_RECORDS"), comm->network->rank, &comm->network->counters);
    comm->probe_error = comm->probe ? 0 : errno;
    uint32_t entropy;
    if (getentropy(&entropy, sizeof entropy))
        rank_fail(comm->network->rank, EPIC_ERROR_SYSTEM, "cannot get a random number: %s", strerror(errno));
    else if (!chosen.fresh_switches)
        rank_share_session(comm->network->rank, entropy);
    comm->network->exchange(comm->network);
    status = comm->network->rank->failure;
    int failure = status ? 0 : start_background(comm);
    if (failure)
        rank_fail(comm->network->rank, status = EPIC_ERROR_SYSTEM, "cannot start a thread: %s", strerror(failure));
    return status;
}

epic_status epic_open_sized(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm,
                            const epic_sizes *sizes)
{
    return comm_open(soft_network_open, NULL, group, rank, options, comm, sizes);
}

void comm_set_keeper(epic_comm *comm, comm_keeper keeper)
{
    pthread_mutex_lock(&comm->lock);
    comm->keeper = keeper;
    pthread_mutex_unlock(&comm->lock);
}

const bool *comm_fallback_flag(const epic_comm *comm) { return &comm->has_fallen_back; }

epic_algorithm comm_planned_algorithm(const epic_comm *comm, const epic_call *call)
{
    return comm ? rank_plan(comm->network->rank, call).algorithm : EPIC_AUTO;
}

uint32_t comm_ranks(const epic_comm *comm) { return comm && comm->network ? comm->network->rank->group->ranks : 0; }

/* Returns null, without the lock, if the communicator never opened or is another process's. */
static epic_rank *lock(epic_comm *comm)
{
    if (!comm || !comm->network || is_inherited(comm))
        return NULL;
    pthread_mutex_lock(&comm->lock);
    return comm->network->rank;
}

static epic_status unlock(epic_comm *comm, epic_status status)
{
    pthread_mutex_unlock(&comm->lock);
    return status;
}

static void abort_rank(epic_rank *rank) { rank_fail(rank, EPIC_ERROR_ABORTED, "the communicator was aborted"); }

static epic_status conclude(epic_comm *comm)
{
    const epic_rank *rank = comm->network->rank;
    if (rank->failure != EPIC_ERROR_TIMEOUT || *comm->error)
        return rank->failure;
    if (comm->probe)
        snprintf(comm->error, sizeof comm->error, "%s; `epicc diagnose` can tell more from %s", rank->error,
                 probe_file_directory(comm->probe));
    else if (comm->probe_error)
        snprintf(comm->error, sizeof comm->error, "%s; records for `epicc diagnose` could not be kept: %s", rank->error,
                 strerror(comm->probe_error));
    return rank->failure;
}

static epic_status drive(epic_comm *comm, uint64_t nanoseconds)
{
    epic_network *network = comm->network;
    uint64_t limit = (comm->spinner.last_work = monotonic_ns()) + smaller(nanoseconds, MAX_WAIT_NS);
    for (bool napped = false;;) {
        uint32_t before = network->rank->side.own.progress;
        if (comm->is_aborting)
            abort_rank(network->rank);
        bool backlog = network->exchange(network);
        uint64_t now = monotonic_ns();
        observe(comm, now);
        if (!network->rank->busy)
            return conclude(comm);
        if (now >= limit)
            return EPIC_PENDING;
        if (network->rank->side.own.progress != before)
            comm->spinner.last_work = now;
        if (backlog)
            continue;
        /* Waking for every frame of a long stream on a slow link costs more than handling it. */
        uint64_t slack = smaller(rank_slack_ns(network->rank), LONGEST_NAP_NS);
        napped = slack >= SHORTEST_NAP_NS && (!napped || network->rank->side.own.progress != before);
        if (napped)
            sleep_until(monotonic_ns() + slack, -1, -1);
        else if (!spin(&comm->spinner, now))
            sleep_until(smaller(smaller(limit, monotonic_ns() + ABORT_DELAY_NS), network->deadline(network)), network->readable, -1);
    }
}

epic_status comm_run(epic_comm *comm, const epic_call *call, uintptr_t input, uintptr_t output, uint64_t nanoseconds)
{
    epic_rank *rank = call ? lock(comm) : NULL;
    if (!rank)
        return EPIC_ERROR_ARGUMENT;
    uint64_t now = monotonic_ns();
    epic_status status = rank_start(rank, call, (const void *)input, (void *)output, now);
    probe_observe(comm->probe, now);
    return unlock(comm, status ? status : drive(comm, nanoseconds));
}

static epic_status run_sized(epic_comm *comm, const epic_call *call, size_t size, const void *input, void *output,
                             uint64_t nanoseconds)
{
    epic_call own;
    if (struct_resize(&own, sizeof own, call, size))
        return comm_run(comm, call ? &own : NULL, (uintptr_t)input, (uintptr_t)output, nanoseconds);
    epic_rank *rank = lock(comm);
    if (!rank)
        return EPIC_ERROR_ARGUMENT;
    if (!rank->failure)
        snprintf(rank->error, sizeof rank->error, UNKNOWN_FIELDS);
    return unlock(comm, rank->failure ? rank->failure : EPIC_ERROR_ARGUMENT);
}

epic_status epic_execute_sized(epic_comm *comm, const epic_call *call, const void *input, void *output, size_t size)
{
    return run_sized(comm, call, size, input, output, MAX_WAIT_NS);
}

epic_status epic_start_sized(epic_comm *comm, const epic_call *call, const void *input, void *output, size_t size)
{
    epic_status status = run_sized(comm, call, size, input, output, 0);
    return status == EPIC_PENDING ? EPIC_OK : status;
}

epic_status epic_wait(epic_comm *comm, uint64_t nanoseconds)
{
    return lock(comm) ? unlock(comm, drive(comm, nanoseconds)) : EPIC_ERROR_ARGUMENT;
}

void epic_abort(epic_comm *comm)
{
    if (comm)
        comm->is_aborting = true;
    epic_rank *rank = lock(comm);
    if (rank) {
        abort_rank(rank);
        probe_observe(comm->probe, monotonic_ns());
        unlock(comm, EPIC_OK);
    }
}

epic_algorithm epic_algorithm_for_sized(epic_comm *comm, const epic_call *call, size_t size)
{
    epic_call own;
    epic_rank *rank = call && struct_resize(&own, sizeof own, call, size) ? lock(comm) : NULL;
    if (!rank)
        return EPIC_AUTO;
    epic_algorithm algorithm = rank_resolve(rank, &own).algorithm;
    unlock(comm, EPIC_OK);
    return algorithm;
}

void epic_set_timeout(epic_comm *comm, uint64_t nanoseconds)
{
    epic_rank *rank = lock(comm);
    if (rank) {
        rank->timeout_ns = nanoseconds ? smaller(nanoseconds, MAX_WAIT_NS) : DEFAULT_TIMEOUT_NS;
        unlock(comm, EPIC_OK);
    }
}

const char *epic_error(const epic_comm *comm)
{
    if (!comm)
        return "out of memory";
    if (is_inherited(comm))
        return "this communicator belongs to the parent process, and a forked child cannot use it";
    return comm->network && !*comm->error ? comm->network->rank->error : comm->error;
}

void epic_read_counters_sized(epic_comm *comm, epic_counters *counters, size_t size)
{
    memset(counters, 0, size);
    if (lock(comm)) {
        memcpy(counters, &comm->network->counters, smaller(size, sizeof *counters));
        unlock(comm, EPIC_OK);
    }
}

/* Keeps answering for a moment: a peer may still need a retransmission, our last steps for a failover, or to hear why
 * this rank failed. */
static void linger(epic_network *network, epic_probe *probe)
{
    epic_rank *rank = network->rank;
    uint64_t start = monotonic_ns(), patience = larger(MIN_LINGER_NS, LINGER_RETRIES * network->retransmit_ns);
    uint32_t first_round = rank->side.round + 1;
    for (uint64_t now = start, next_question = start; now - start < LONGEST_LINGER_NS; now = monotonic_ns()) {
        if (now >= next_question) {
            side_ask(&rank->side);
            next_question = now + 2 * IDLE_INTERVAL_NS + (now - start) / 2;
        }
        bool backlog = network->exchange(network);
        probe_observe(probe, now);
        bool is_needed = !rank->failure && side_peer_is_unfinished(&rank->side);
        bool is_settled = !rank->failure && network->is_quiet(network) && side_heard_all(&rank->side, first_round);
        if (!is_needed && (is_settled || now - start >= (rank->failure ? MIN_LINGER_NS : patience)))
            return;
        if (!backlog)
            sleep_until(smaller(next_question, network->deadline(network)), network->readable, -1);
    }
}

void epic_close(epic_comm *comm)
{
    /* A child leaves it all alone. Its copy may have been made in the middle of a change, and ends with the child. */
    if (!comm || is_inherited(comm))
        return;
    if (comm->stop_event >= 0) {
        eventfd_write(comm->stop_event, 1); /* It fails only if the count overflows. */
        pthread_join(comm->background, NULL);
        close(comm->stop_event);
        if (comm->network->rank->busy)
            epic_abort(comm);
        linger(comm->network, comm->probe);
    }
    probe_file_close(comm->probe);
    if (comm->network)
        comm->network->close(comm->network);
    if (comm->keeper.on_close)
        comm->keeper.on_close(comm->keeper.context);
    group_free(&comm->group);
    free(comm);
}
