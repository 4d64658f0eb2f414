/* A communicator: a rank, its network, and the threads that drive it.
 *
 * While a caller waits, its own thread moves the packets, so no step waits for another thread to wake.
 * Otherwise a background thread does, to finish a started call, to resend, and to answer the side channel. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bytes.h"
#include "call.h"
#include "comm_state.h"
#include "packet_port.h"
#include "probe_file.h"
#include "reserved_pairs.h"
#include "sizes.h"
#include "stages.h"
#include "striping.h"
#include "worker.h"

#define DEFAULT_TIMEOUT_NS 600000000000u
#define MAX_WAIT_NS ((uint64_t)1 << 60)
#define IDLE_INTERVAL_NS 10000000u
#define DOZE_AFTER_NS 500000000u
#define DOZE_INTERVAL_NS 2000000000u
#define ABORT_DELAY_NS 100000000u
#define SHORTEST_NAP_NS 100000u
#define LONGEST_NAP_NS 2000000u
#define MIN_LINGER_NS 500000000u
#define LONGEST_LINGER_NS 20000000000u
#define LINGER_RETRIES 8

/* A forked child shares the sockets and the records, but has its own copy of the protocol's state. */
static bool is_inherited(const epic_comm *comm) { return comm->owner != getpid(); }

static striped_comm *striped_of(const epic_comm *comm) { return comm && comm->striped && !is_inherited(comm) ? comm->striped : NULL; }

static void observe(epic_comm *comm, uint64_t now)
{
    const epic_network *network = comm->link.network;
    probe_observe(comm->link.probe, now);
    report_set(&comm->report.retransmissions, comm->earlier_counters.retransmissions + network->counters.retransmissions);
    if (network->rank->failover.is_running)
        report_set(&comm->report.failed, comm->report.generation + 1);
}

/* Sleeps until then, or until a descriptor is readable. Returns whether `wake` is. */
static bool sleep_until(uint64_t deadline, int frames, int wake)
{
    uint64_t now = monotonic_ns(), wait = smaller(deadline > now ? deadline - now : 0, MAX_WAIT_NS);
    struct pollfd watched[] = {{frames, POLLIN, 0}, {wake, POLLIN, 0}};
    /* Failing, as on a signal, only ends the sleep early. */
    ppoll(watched, 2, &(struct timespec){(time_t)(wait / 1000000000u), (long)(wait % 1000000000u)}, NULL);
    if (watched[0].revents & POLLERR)
        socket_clear_error(frames);
    return watched[1].revents;
}

/* Between a program's calls it wakes on a timer only, since watching the socket would wake it for each of the caller's
 * packets. Once the calls have stopped for a while it watches the socket instead, so that an idle group costs nothing. */
static void *serve_in_background(void *argument)
{
    epic_comm *comm = argument;
    int frames = -1;
    for (uint64_t deadline = 0; !comm->is_closing;) {
        eventfd_t wakings;
        if (sleep_until(deadline, frames, comm->wake_event))
            eventfd_read(comm->wake_event, &wakings);
        uint64_t now = monotonic_ns();
        frames = -1;
        deadline = now + IDLE_INTERVAL_NS;
        if (pthread_mutex_trylock(&comm->lock))
            continue;
        epic_network *network = comm->link.network;
        bool has_backlog = network->exchange(network);
        comm->is_dozing = !network->rank->busy && comm->spinner.last_work + DOZE_AFTER_NS < now;
        if (has_backlog) {
            deadline = 0;
        } else if (comm->is_dozing) {
            frames = network->readable;
            deadline = smaller(now + DOZE_INTERVAL_NS, network->deadline(network));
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

/* Writing fails only if the count overflows. */
static void wake_background(epic_comm *comm) { eventfd_write(comm->wake_event, 1); }

/* Returns 0 or an errno. */
static int start_background(epic_comm *comm)
{
    if ((comm->wake_event = eventfd(0, EFD_CLOEXEC)) < 0)
        return errno;
    int failure = thread_start(&comm->background, serve_in_background, comm);
    if (failure) {
        close(comm->wake_event);
        comm->wake_event = -1;
    }
    return failure;
}

epic_status comm_refuse(epic_status status, const char *reason, epic_comm **opened)
{
    epic_comm *comm = *opened = malloc(sizeof *comm);
    if (!comm)
        return EPIC_ERROR_SYSTEM;
    *comm = (epic_comm){.owner = getpid(), .lock = PTHREAD_MUTEX_INITIALIZER, .wake_event = -1, .handover = HANDOVER_INITIALIZER,
                        .tallies = TALLY_LIST_INITIALIZER};
    snprintf(comm->error, sizeof comm->error, "%s", reason);
    return status;
}

static bool has_reserved_pairs(const epic_member *member)
{
    return verbs_is_reserved && member->qpn_count && verbs_is_reserved(member->address, member->qpns[0]);
}

epic_status comm_open(network_opener *open, void *context, const epic_group *group, uint32_t rank,
                      const epic_options *options, epic_comm **opened, const epic_sizes *sizes)
{
    if (!opened)
        return EPIC_ERROR_ARGUMENT;
    if (comm_refuse(EPIC_OK, "out of memory", opened))
        return EPIC_ERROR_SYSTEM;
    epic_comm *comm = *opened;
    if (!(comm->link.group = calloc(1, sizeof *comm->link.group)))
        return EPIC_ERROR_SYSTEM;
    epic_status status = group_copy(comm->link.group, group, sizes, 0);
    if (status == EPIC_ERROR_SYSTEM)
        return status;
    epic_options chosen;
    bool is_understood = !status && struct_resize(&chosen, sizeof chosen, options, sizes->options);
    const char *fault = !is_understood ? UNKNOWN_FIELDS : (comm->link.group->servers ? striping_group_fault : rank_group_fault)(comm->link.group, rank);
    if (!fault && comm->link.group->servers && open != soft_network_open)
        fault = "a group with several ranks on a server, or with stripes, runs on verbs only under a manager";
    if (!fault && (unsigned)chosen.tolerance > EPIC_TOLERANCE_RING)
        fault = "the options have an unknown tolerance";
    snprintf(comm->error, sizeof comm->error, "%s", fault ? fault : "");
    if (fault)
        return EPIC_ERROR_ARGUMENT;
    chosen.timeout_ns = chosen.timeout_ns ? smaller(chosen.timeout_ns, MAX_WAIT_NS) : DEFAULT_TIMEOUT_NS;
    chosen.fallback_ns = chosen.fallback_ns ? chosen.fallback_ns : RANK_DEFAULT_FALLBACK_NS;
    comm->rank = rank;
    comm->options = chosen;
    if (comm->link.group->servers)
        return striped_open(comm->link.group, rank, &chosen, &comm->striped, comm->error);
    if (open == soft_network_open && has_reserved_pairs(&comm->link.group->members[rank]))
        open = verbs_open_reserved;
    if (!(comm->link.network = open(context, comm->link.group, rank, &chosen, comm->error)))
        return EPIC_ERROR_SYSTEM;
    *comm->error = 0;
    comm->link.probe = probe_file_open(getenv("EPIC_RECORDS"), comm->link.network->rank, &comm->link.network->counters);
    comm->link.probe_error = comm->link.probe ? 0 : errno;
    uint32_t entropy;
    if (getentropy(&entropy, sizeof entropy))
        rank_fail(comm->link.network->rank, EPIC_ERROR_SYSTEM, "cannot get a random number: %s", strerror(errno));
    else if (!chosen.fresh_switches)
        rank_share_session(comm->link.network->rank, entropy);
    comm->link.network->exchange(comm->link.network);
    status = comm->link.network->rank->failure;
    int failure = status ? 0 : start_background(comm);
    if (failure)
        rank_fail(comm->link.network->rank, status = EPIC_ERROR_SYSTEM, "cannot start a thread: %s", strerror(failure));
    return status;
}

epic_status epic_open_sized(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm,
                            const epic_sizes *sizes)
{
    return comm_open(soft_network_open, NULL, group, rank, options, comm, sizes);
}

void comm_set_keeper(epic_comm *comm, comm_keeper keeper) { comm->keeper = keeper; }

epic_algorithm comm_planned_algorithm(const epic_comm *comm, const epic_call *call)
{
    if (striped_of(comm))
        return striped_algorithm_for(comm->striped, call);
    return comm ? rank_plan(comm->link.network->rank, call).algorithm : EPIC_AUTO;
}

uint32_t comm_ranks(const epic_comm *comm) { return comm && (comm->link.network || comm->striped) ? comm->link.group->ranks : 0; }

static bool is_usable(const epic_comm *comm) { return comm && comm->link.network && !is_inherited(comm); }

/* Returns null, without the lock, if the communicator never opened or is another process's. */
static epic_rank *lock(epic_comm *comm)
{
    if (!is_usable(comm))
        return NULL;
    pthread_mutex_lock(&comm->lock);
    return comm->link.network->rank;
}

/* The same, with the rank that is to make the program's next call. */
static epic_rank *lock_for_call(epic_comm *comm)
{
    if (!is_usable(comm))
        return NULL;
    handover_count_call(&comm->handover);
    pthread_mutex_lock(&comm->lock);
    comm_follow_handover(comm);
    return comm->link.network->rank;
}

static epic_status unlock(epic_comm *comm, epic_status status)
{
    pthread_mutex_unlock(&comm->lock);
    return status;
}

uint64_t comm_next_generation(epic_comm *comm)
{
    if (!lock_for_call(comm))
        return 0;
    unlock(comm, EPIC_OK);
    return comm->report.generation;
}

static void abort_rank(epic_rank *rank) { rank_fail(rank, EPIC_ERROR_ABORTED, "the communicator was aborted"); }

static epic_status conclude(epic_comm *comm)
{
    const epic_rank *rank = comm->link.network->rank;
    if (rank->failure != EPIC_ERROR_TIMEOUT || *comm->error)
        return rank->failure;
    if (comm->link.probe)
        snprintf(comm->error, sizeof comm->error, "%s; `epicc diagnose` can tell more from %s", rank->error,
                 probe_file_directory(comm->link.probe));
    else if (comm->link.probe_error)
        snprintf(comm->error, sizeof comm->error, "%s; records for `epicc diagnose` could not be kept: %s", rank->error,
                 strerror(comm->link.probe_error));
    return rank->failure;
}

static epic_status drive(epic_comm *comm, uint64_t nanoseconds)
{
    epic_network *network = comm->link.network;
    uint64_t limit = (comm->spinner.last_work = monotonic_ns()) + smaller(nanoseconds, MAX_WAIT_NS);
    if (comm->is_dozing)
        wake_background(comm);
    comm->is_dozing = false;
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
        else if ((slack && spinner_shares_core(&comm->spinner, now)) || !spin(&comm->spinner, now))
            sleep_until(smaller(smaller(limit, monotonic_ns() + ABORT_DELAY_NS), network->deadline(network)), network->readable, -1);
    }
}

/* Under the lock. `planned` is the call as rank_plan() has resolved it. */
static const char *why_on_hosts(const epic_comm *comm, const epic_call *requested, const epic_call *planned)
{
    const epic_rank *rank = comm->link.network->rank;
    if (epic_uses_switches(planned->algorithm))
        return rank->side.cut.is_made ? "the switches had stopped answering" : "";
    if (requested->algorithm == EPIC_AUTO)
        return stages_why_on_hosts(rank->group, planned);
    return comm->options.takes_turns ? "the manager refused it a turn in the switches" : "the call asked for the hosts";
}

/* Goes by the first stripe that the rank drives. */
static const char *why_striped_on_hosts(epic_comm *comm, const epic_call *requested)
{
    epic_call call;
    epic_comm *part = striped_first_call(comm->striped, requested, &call);
    epic_rank *rank = lock(part);
    if (!rank)
        return comm->link.group->stripe_count ? "other ranks of its server use the network for it" : "its ranks share one server";
    epic_call planned = rank_plan(rank, &call);
    const char *why = why_on_hosts(part, &call, &planned);
    unlock(part, EPIC_OK);
    return why;
}

epic_status comm_run(epic_comm *comm, const epic_call *call, uintptr_t input, uintptr_t output, uint64_t nanoseconds)
{
    if (call && striped_of(comm)) {
        const char *why = why_striped_on_hosts(comm, call); /* Afterwards the stripe's own thread has its lock. */
        epic_status status = striped_start(comm->striped, call, (const void *)input, (void *)output);
        if (status)
            return status;
        epic_call normal = epic_normalize(call);
        tally_add_call(&comm->tallies, &normal, comm->link.group->ranks, why);
        return striped_wait(comm->striped, nanoseconds);
    }
    epic_rank *rank = call ? lock_for_call(comm) : NULL;
    if (!rank)
        return EPIC_ERROR_ARGUMENT;
    uint64_t now = monotonic_ns();
    epic_status status = rank_start(rank, call, (const void *)input, (void *)output, now);
    probe_observe(comm->link.probe, now);
    if (status)
        return unlock(comm, status);
    handover_call_began(&comm->handover);
    tally_add_call(&comm->tallies, &rank->whole.call, rank->group->ranks, why_on_hosts(comm, call, &rank->side.own.call));
    return unlock(comm, drive(comm, nanoseconds));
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
    if (striped_of(comm))
        return striped_wait(comm->striped, nanoseconds);
    return lock(comm) ? unlock(comm, drive(comm, nanoseconds)) : EPIC_ERROR_ARGUMENT;
}

void epic_abort(epic_comm *comm)
{
    if (striped_of(comm))
        striped_abort(comm->striped);
    if (comm)
        comm->is_aborting = true;
    epic_rank *rank = lock(comm);
    if (rank) {
        abort_rank(rank);
        probe_observe(comm->link.probe, monotonic_ns());
        unlock(comm, EPIC_OK);
        handover_abort(&comm->handover);
    }
}

epic_algorithm epic_algorithm_for_sized(epic_comm *comm, const epic_call *call, size_t size)
{
    epic_call own;
    if (!call || !struct_resize(&own, sizeof own, call, size))
        return EPIC_AUTO;
    if (striped_of(comm))
        return striped_algorithm_for(comm->striped, &own);
    epic_rank *rank = lock(comm);
    if (!rank)
        return EPIC_AUTO;
    epic_algorithm algorithm = rank_resolve(rank, &own).algorithm;
    unlock(comm, EPIC_OK);
    return algorithm;
}

void epic_set_timeout(epic_comm *comm, uint64_t nanoseconds)
{
    uint64_t timeout = nanoseconds ? smaller(nanoseconds, MAX_WAIT_NS) : DEFAULT_TIMEOUT_NS;
    if (striped_of(comm))
        striped_set_timeout(comm->striped, timeout);
    epic_rank *rank = lock(comm);
    if (rank) {
        rank->timeout_ns = timeout;
        unlock(comm, EPIC_OK);
    }
}

const char *epic_error(const epic_comm *comm)
{
    if (!comm)
        return "out of memory";
    if (is_inherited(comm))
        return "this communicator belongs to the parent process, and a forked child cannot use it";
    if (comm->striped)
        return striped_error(comm->striped);
    return comm->link.network && !*comm->error ? comm->link.network->rank->error : comm->error;
}

void epic_read_counters_sized(epic_comm *comm, epic_counters *counters, size_t size)
{
    memset(counters, 0, size);
    if (striped_of(comm)) {
        epic_counters total;
        striped_read_counters(comm->striped, &total);
        memcpy(counters, &total, smaller(size, sizeof total));
    } else if (lock(comm)) {
        epic_counters total = comm->earlier_counters;
        counters_add(&total, &comm->link.network->counters);
        memcpy(counters, &total, smaller(size, sizeof total));
        unlock(comm, EPIC_OK);
    }
}

const epic_tally *epic_next_tally(const epic_comm *comm, const epic_tally *previous)
{
    return comm ? tally_next(&comm->tallies, previous) : NULL;
}

void epic_count_call(epic_comm *comm, epic_kind kind, epic_type type, uint64_t bytes, const char *why)
{
    if (comm && !is_inherited(comm) && (unsigned)kind < KIND_COUNT && (unsigned)type < TYPE_COUNT)
        tally_add(&comm->tallies, kind, type, bytes, why && *why ? why : "it was left to another library");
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
    if (comm->keeper.before_close)
        comm->keeper.before_close(comm->keeper.context);
    if (comm->striped)
        striped_close(comm->striped);
    handover_close(&comm->handover);
    if (comm->wake_event >= 0) {
        comm->is_closing = true;
        wake_background(comm);
        pthread_join(comm->background, NULL);
        close(comm->wake_event);
        if (comm->link.network->rank->busy)
            epic_abort(comm);
        linger(comm->link.network, comm->link.probe);
    }
    probe_file_close(comm->link.probe);
    if (comm->link.network)
        comm->link.network->close(comm->link.network);
    if (comm->keeper.after_close)
        comm->keeper.after_close(comm->keeper.context);
    if (comm->link.group)
        group_free(comm->link.group);
    free(comm->link.group);
    tally_free(&comm->tallies);
    free(comm);
}
