/* The simulator on the real clock, with processes for its hosts. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bytes.h"
#include "local_link.h"
#include "roce_port.h"
#include "sim.h"

#define FRAMES_PER_TURN 16
#define TURNS_PER_POLL 8
#define MAX_BACKLOG 4096
#define LOOKAHEAD_PS 50000000u /* No sleep is as short as a link's delay. */
#define UNTIMED_PS_PER_BYTE 200 /* 40 Gbps, which is more than one thread forwards. */
#define IDLE_NS 20000000u
#define BACKLOG_WAIT_NS 500000u
#define UNKNOWN_NODE UINT32_MAX

typedef struct connection {
    local_link link;
    bool has_greeted;
    uint32_t node, group_qpn;
    event_queue backlog; /* What the link has not taken yet. */
} connection;

typedef struct sim_sockets {
    int listener;
    const uint32_t *addresses;
    uint64_t origin_ns;
    connection *connections;
    struct pollfd *watched; /* The listener, the control descriptor, then each connection. */
    uint32_t count;
    int spare;        /* A descriptor to give up when there is none left, so that a rank can be told. */
    uint32_t *latest; /* For each node, the index that its last frame went to. */
} sim_sockets;

bool sim_listen(sim *self, int listener, const uint32_t *addresses)
{
    if (!(self->sockets = malloc(sizeof *self->sockets)))
        return false;
    *self->sockets = (sim_sockets){listener, addresses, monotonic_ns(), NULL, calloc(2, sizeof(struct pollfd)), 0,
                                   fcntl(listener, F_DUPFD_CLOEXEC, 0), calloc(self->node_count, sizeof(uint32_t))};
    return self->sockets->watched && self->sockets->latest;
}

static void drop_connection(sim_sockets *sockets, uint32_t index)
{
    local_link_close(&sockets->connections[index].link);
    events_free(&sockets->connections[index].backlog);
    sockets->connections[index] = sockets->connections[--sockets->count];
}

void sim_sockets_free(sim *self)
{
    if (!self->sockets)
        return;
    while (self->sockets->count)
        drop_connection(self->sockets, 0);
    close(self->sockets->spare);
    free(self->sockets->connections);
    free(self->sockets->watched);
    free(self->sockets->latest);
    free(self->sockets);
}

static void refuse_connection(sim_sockets *sockets, int error)
{
    close(sockets->spare);
    local_link link = {.socket = accept4(sockets->listener, NULL, NULL, SOCK_CLOEXEC)};
    local_link_refuse(&link, error);
    local_link_close(&link);
    sockets->spare = fcntl(sockets->listener, F_DUPFD_CLOEXEC, 0);
}

static void accept_connection(sim_sockets *sockets)
{
    connection *connections = realloc(sockets->connections, (sockets->count + 1) * sizeof *connections);
    struct pollfd *watched = realloc(sockets->watched, (sockets->count + 3) * sizeof *watched);
    sockets->connections = connections ? connections : sockets->connections;
    sockets->watched = watched ? watched : sockets->watched;
    int socket = connections && watched ? accept4(sockets->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (socket >= 0)
        connections[sockets->count++] = (connection){.link.socket = socket, .node = UNKNOWN_NODE};
    else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
        refuse_connection(sockets, errno);
}

static void take_greeting(const sim *self, connection *each)
{
    local_greeting greeting;
    int error = local_link_take_greeting(&each->link, &greeting);
    if (error && error != EAGAIN) {
        local_link_refuse(&each->link, error);
        each->link.is_closed = true;
    }
    if (error)
        return;
    each->has_greeted = true;
    each->group_qpn = greeting.group_qpn & GROUP_QPN_MASK;
    for (uint32_t node = 0; node < self->node_count; node++)
        if (greeting.address && self->sockets->addresses[node] == greeting.address)
            each->node = node;
}

bool sim_is_direct(const sim *self, const sim_channel *channel)
{
    return self->sockets && channel->ps_per_byte <= UNTIMED_PS_PER_BYTE && channel->delay_ps <= LOOKAHEAD_PS && !channel->vlan &&
           !self->settings.pause_bytes && faulty_link_is_faultless(&channel->link);
}

uint8_t *sim_sockets_room(sim *self, uint32_t node, size_t length)
{
    sim_sockets *sockets = self->sockets;
    if (sockets->latest[node] >= sockets->count)
        return NULL;
    connection *likely = &sockets->connections[sockets->latest[node]];
    return likely->node == node && !likely->backlog.count ? local_link_room(&likely->link, length) : NULL;
}

/* A rank that has been started again has the same numbers as one that may still be there, so both get the frame. */
void sim_sockets_deliver(sim *self, uint32_t node, const uint8_t *frame, size_t length)
{
    if (length < ROCE_QPN_OFFSET + 4)
        return;
    uint32_t group_qpn = load_be32(frame + ROCE_QPN_OFFSET) & GROUP_QPN_MASK;
    for (uint32_t i = 0; i < self->sockets->count; i++) {
        connection *each = &self->sockets->connections[i];
        if (each->node != node || each->group_qpn != group_qpn)
            continue;
        self->sockets->latest[node] = i;
        /* A rank that does not keep up loses frames, as with a NIC's full ring. */
        if ((each->backlog.count || !local_link_send(&each->link, frame, length)) && each->backlog.count < MAX_BACKLOG)
            events_add(&each->backlog, 0, 0, 0, frame, length);
    }
}

/* Returns whether there were any. */
static bool take_frames(sim *self, connection *each)
{
    const uint8_t *frame;
    size_t length;
    int taken = 0;
    for (; taken < FRAMES_PER_TURN && (frame = local_link_peek(&each->link, &length)); taken++) {
        if (each->node != UNKNOWN_NODE && length <= ROCE_MAX_FRAME)
            sim_send_from_process(self, each->node, frame, length);
        local_link_release(&each->link);
    }
    return taken;
}

static void hand_over(connection *each)
{
    while (each->backlog.count && local_link_send(&each->link, each->backlog.heap->frame, each->backlog.heap->length))
        free(events_pop(&each->backlog).frame);
    local_link_flush(&each->link);
}

static uint64_t real_time(const sim *self) { return (monotonic_ns() - self->sockets->origin_ns) * PS_PER_NS; }

/* Returns whether any rank had sent something. */
static bool take_turn(sim *self)
{
    sim_sockets *sockets = self->sockets;
    bool was_busy = false;
    uint64_t now = real_time(self);
    sim_run_until(self, now);
    self->now = larger(self->now, now);
    for (uint32_t i = 0; i < sockets->count; i++)
        was_busy |= take_frames(self, &sockets->connections[i]);
    sim_run_until(self, now + LOOKAHEAD_PS);
    for (uint32_t i = 0; i < sockets->count; i++)
        hand_over(&sockets->connections[i]);
    return was_busy;
}

static uint64_t prepare_to_sleep(sim *self)
{
    uint64_t now = real_time(self), wait = smaller((larger(events_next_time(&self->events), now) - now) / PS_PER_NS, IDLE_NS);
    for (uint32_t i = 0; wait && i < self->sockets->count; i++) {
        connection *each = &self->sockets->connections[i];
        if (!local_link_prepare_to_sleep(&each->link))
            wait = 0;
        else if (each->backlog.count)
            wait = smaller(wait, BACKLOG_WAIT_NS);
    }
    return wait;
}

/* Returns whether `control` is readable. */
static bool poll_sockets(sim *self, int control, uint64_t wait)
{
    sim_sockets *sockets = self->sockets;
    sockets->watched[0] = (struct pollfd){sockets->listener, POLLIN, 0};
    sockets->watched[1] = (struct pollfd){control, POLLIN, 0};
    for (uint32_t i = 0; i < sockets->count; i++)
        sockets->watched[2 + i] = (struct pollfd){sockets->connections[i].link.socket, POLLIN, 0};
    /* Failing, as on a signal, only ends the sleep early. */
    ppoll(sockets->watched, sockets->count + 2, &(struct timespec){0, (long)wait}, NULL);
    for (uint32_t i = sockets->count; i--;) {
        connection *each = &sockets->connections[i];
        if (sockets->watched[2 + i].revents && each->has_greeted)
            local_link_read_socket(&each->link);
        else if (sockets->watched[2 + i].revents)
            take_greeting(self, each);
        if (each->link.is_closed && !local_link_peek(&each->link, &(size_t){0}))
            drop_connection(sockets, i);
    }
    bool is_wanted = sockets->watched[1].revents;
    if (sockets->watched[0].revents)
        accept_connection(sockets);
    return is_wanted;
}

void sim_serve(sim *self, int control)
{
    /* Their groups may have changed. */
    for (uint32_t node = 0; node < self->node_count; node++)
        if (self->nodes[node].processor)
            sim_wake(self, node, self->now);
    for (bool stop = false; !stop;) {
        int turns = 0;
        while (turns < TURNS_PER_POLL && take_turn(self))
            turns++;
        stop = poll_sockets(self, control, turns == TURNS_PER_POLL ? 0 : prepare_to_sleep(self));
    }
}
