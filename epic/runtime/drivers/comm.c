/* The public interface, on the software transport and a packet socket.
 *
 * During a call the caller's own thread moves the packets, so no step waits for another thread to wake.
 * Between calls a background thread looks in now and then, to resend and to answer the side channel. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "bytes.h"
#include "roce_port.h"
#include "soft_host.h"

#define DEFAULT_TIMEOUT_NS 600000000000u
#define MAX_TIMEOUT_NS ((uint64_t)1 << 60)
#define IDLE_INTERVAL_MS 10
#define MIN_LINGER_NS 500000000u
#define LINGER_RETRIES 8
#define FRAMES_PER_TURN 64
#define SHORTEST_NAP_NS 100000u
#define LONGEST_NAP_NS 2000000u

struct epic_comm {
    soft_host *host;
    roce_port port;
    epic_counters counters;
    uint64_t linger_ns;
    pthread_mutex_t lock;
    pthread_t background;
    int stop_event; /* Negative unless the background thread runs. */
    char open_error[160];
};

/* Returns whether more frames may be waiting. */
static bool exchange_frames(epic_comm *comm)
{
    packet_port *port = &comm->port.frames;
    uint64_t now = monotonic_ns();
    const uint8_t *frame;
    size_t length;
    int taken = 0;
    for (; taken < FRAMES_PER_TURN && (frame = port_peek(port, &length)); taken++) {
        soft_host_receive(comm->host, frame, length, now);
        port_release(port);
    }
    while ((length = soft_host_transmit(comm->host, port_reserve(port), now)))
        port_commit(port, length);
    port_flush(port);
    return port_peek(port, &length);
}

static void wait_for_frames(epic_comm *comm, uint64_t limit)
{
    uint64_t now = monotonic_ns(), deadline = smaller(limit, soft_host_deadline(comm->host));
    uint64_t wait = deadline > now ? deadline - now : 0;
    struct pollfd readable = {comm->port.frames.socket, POLLIN, 0};
    ppoll(&readable, 1, &(struct timespec){(time_t)(wait / 1000000000u), (long)(wait % 1000000000u)}, NULL);
    if (readable.revents & POLLERR)
        port_clear_error(&comm->port.frames);
}

/* Waking for every frame of a long stream on a slow link costs more than handling it. Returns whether any came. */
static bool let_frames_gather(epic_comm *comm)
{
    uint64_t slack = smaller(rank_slack_ns(comm->host->rank), LONGEST_NAP_NS);
    size_t length;
    if (slack < SHORTEST_NAP_NS)
        return false;
    nanosleep(&(struct timespec){0, (long)slack}, NULL);
    return port_peek(&comm->port.frames, &length);
}

static void *serve_between_calls(void *argument)
{
    epic_comm *comm = argument;
    struct pollfd stop = {comm->stop_event, POLLIN, 0};
    for (bool backlog = false; poll(&stop, 1, backlog ? 0 : IDLE_INTERVAL_MS) <= 0;) {
        backlog = false;
        if (!pthread_mutex_trylock(&comm->lock)) {
            backlog = exchange_frames(comm);
            pthread_mutex_unlock(&comm->lock);
        }
    }
    return NULL;
}

static bool start_background(epic_comm *comm)
{
    if ((comm->stop_event = eventfd(0, EFD_CLOEXEC)) < 0)
        return false;
    /* Signals belong to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&comm->background, NULL, serve_between_calls, comm);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        close(comm->stop_event);
        comm->stop_event = -1;
    }
    return !failure;
}

static epic_status refuse(epic_comm *comm, epic_status status, const char *reason)
{
    snprintf(comm->open_error, sizeof comm->open_error, "%s", reason);
    return status;
}

epic_status epic_open(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **opened)
{
    if (!opened)
        return EPIC_ERROR_ARGUMENT;
    epic_comm *comm = *opened = malloc(sizeof *comm);
    if (!comm)
        return EPIC_ERROR_SYSTEM;
    *comm = (epic_comm){.port = {.frames.socket = -1, .udp_sink = -1}, .lock = PTHREAD_MUTEX_INITIALIZER, .stop_event = -1};
    const char *fault = rank_group_fault(group, rank);
    if (fault)
        return refuse(comm, EPIC_ERROR_ARGUMENT, fault);
    if (!roce_port_open(&comm->port, group, rank, comm->open_error, sizeof comm->open_error))
        return EPIC_ERROR_SYSTEM;

    epic_options chosen = options ? *options : (epic_options){0};
    chosen.timeout_ns = chosen.timeout_ns ? smaller(chosen.timeout_ns, MAX_TIMEOUT_NS) : DEFAULT_TIMEOUT_NS;
    uint64_t longest = larger(group->members[rank].tree.retransmit_ns, group->everyone.retransmit_ns);
    chosen.min_retransmit_ns = port_retransmit_ns(longest, chosen.min_retransmit_ns);
    comm->linger_ns = larger(MIN_LINGER_NS, LINGER_RETRIES * chosen.min_retransmit_ns);
    if (!(comm->host = soft_host_create(group, rank, &chosen, &comm->counters)))
        return refuse(comm, EPIC_ERROR_SYSTEM, "out of memory");
    if (!chosen.fresh_switches) {
        uint32_t entropy;
        if (getentropy(&entropy, sizeof entropy))
            return refuse(comm, EPIC_ERROR_SYSTEM, "cannot get a random number");
        rank_share_session(comm->host->rank, entropy);
        exchange_frames(comm);
    }
    return start_background(comm) ? EPIC_OK : refuse(comm, EPIC_ERROR_SYSTEM, "cannot start a thread");
}

epic_status epic_execute(epic_comm *comm, const epic_call *call, const void *input, void *output)
{
    if (!comm || *comm->open_error || !call)
        return EPIC_ERROR_ARGUMENT;
    pthread_mutex_lock(&comm->lock);
    epic_rank *rank = comm->host->rank;
    epic_status status = rank_start(rank, call, input, output, monotonic_ns());
    if (status == EPIC_OK) {
        for (bool backlog = exchange_frames(comm); rank->busy; backlog = exchange_frames(comm))
            if (!backlog && !let_frames_gather(comm))
                wait_for_frames(comm, EPIC_NEVER);
        status = rank->failure;
    }
    pthread_mutex_unlock(&comm->lock);
    return status;
}

const char *epic_error(const epic_comm *comm)
{
    return !comm ? "out of memory" : *comm->open_error ? comm->open_error : comm->host->rank->error;
}

void epic_read_counters(epic_comm *comm, epic_counters *counters)
{
    pthread_mutex_lock(&comm->lock);
    *counters = comm->counters;
    pthread_mutex_unlock(&comm->lock);
}

/* Peers may still need a resend, or after a failure, this rank's account of it. */
static void linger(epic_comm *comm)
{
    uint64_t limit = monotonic_ns() + (comm->host->rank->failure ? MIN_LINGER_NS : comm->linger_ns);
    for (exchange_frames(comm); monotonic_ns() < limit; exchange_frames(comm)) {
        if (!comm->host->rank->failure && softrc_is_quiet(comm->host->rc))
            break;
        wait_for_frames(comm, limit);
    }
}

void epic_close(epic_comm *comm)
{
    if (!comm)
        return;
    if (comm->stop_event >= 0) {
        eventfd_write(comm->stop_event, 1);
        pthread_join(comm->background, NULL);
        close(comm->stop_event);
        linger(comm);
    }
    roce_port_close(&comm->port);
    free(comm->host);
    free(comm);
}
