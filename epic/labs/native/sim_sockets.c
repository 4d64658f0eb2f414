/* The simulator on the real clock, with processes on Unix sockets for its hosts. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bytes.h"
#include "roce_port.h"
#include "sim.h"

#define FRAMES_PER_TURN 64
#define MAX_BACKLOG 4096
#define LOOKAHEAD_PS 50000000u /* No sleep is as short as a link's delay. */
#define IDLE_NS 20000000u
#define UNKNOWN_NODE UINT32_MAX

typedef struct connection {
    packet_port port;
    uint32_t node, group_qpn;
    event_queue backlog; /* What the socket has not taken yet. */
} connection;

typedef struct sim_sockets {
    int listener;
    const uint32_t *addresses;
    uint64_t origin_ns;
    connection *connections;
    struct pollfd *watched; /* The listener, the control descriptor, then each connection. */
    uint32_t count;
    int spare; /* A descriptor to give up when there is none left, so that a rank can be told. */
} sim_sockets;

bool sim_listen(sim *self, int listener, const uint32_t *addresses)
{
    if (!(self->sockets = malloc(sizeof *self->sockets)))
        return false;
    *self->sockets = (sim_sockets){listener, addresses, monotonic_ns(), NULL, calloc(2, sizeof(struct pollfd)), 0,
                                   fcntl(listener, F_DUPFD_CLOEXEC, 0)};
    return self->sockets->watched;
}

static void drop_connection(sim_sockets *sockets, uint32_t index)
{
    port_close(&sockets->connections[index].port);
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
    free(self->sockets);
}

/* If the rank has gone, there is nobody to tell. */
static void send_refusal(int link, int error) { send(link, &(local_refusal){error}, sizeof(local_refusal), MSG_DONTWAIT | MSG_NOSIGNAL); }

static void refuse_connection(sim_sockets *sockets, int error)
{
    close(sockets->spare);
    int link = accept4(sockets->listener, NULL, NULL, SOCK_CLOEXEC);
    if (link >= 0) {
        send_refusal(link, error);
        close(link);
    }
    sockets->spare = fcntl(sockets->listener, F_DUPFD_CLOEXEC, 0);
}

static void accept_connection(sim_sockets *sockets)
{
    connection *connections = realloc(sockets->connections, (sockets->count + 1) * sizeof *connections);
    struct pollfd *watched = realloc(sockets->watched, (sockets->count + 3) * sizeof *watched);
    sockets->connections = connections ? connections : sockets->connections;
    sockets->watched = watched ? watched : sockets->watched;
    int link = connections && watched ? accept4(sockets->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (link < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
            refuse_connection(sockets, errno);
        return;
    }
    connections[sockets->count] = (connection){.node = UNKNOWN_NODE};
    int error = port_adopt(&connections[sockets->count++].port, link, ROCE_MAX_FRAME);
    if (error) {
        send_refusal(link, error);
        drop_connection(sockets, sockets->count - 1);
    }
}

void sim_sockets_deliver(sim *self, const lab_event *event)
{
    if (event->length < ROCE_QPN_OFFSET + 4)
        return;
    for (uint32_t i = 0; i < self->sockets->count; i++) {
        connection *each = &self->sockets->connections[i];
        bool is_wanted = each->node == event->node && each->group_qpn == (load_be32(event->frame + ROCE_QPN_OFFSET) & GROUP_QPN_MASK);
        /* A rank that does not keep up loses frames, as with a NIC's full ring. */
        if (is_wanted && each->backlog.count < MAX_BACKLOG)
            events_add(&each->backlog, 0, 0, 0, event->frame, event->length);
    }
}

static void greet(const sim *self, connection *each, const uint8_t *message, size_t length)
{
    local_greeting greeting = {0};
    memcpy(&greeting, message, smaller(length, sizeof greeting));
    each->group_qpn = greeting.group_qpn & GROUP_QPN_MASK;
    for (uint32_t node = 0; node < self->node_count; node++)
        if (greeting.address && self->sockets->addresses[node] == greeting.address)
            each->node = node;
}

/* Returns whether more may be waiting. */
static bool take_frames(sim *self, connection *each)
{
    const uint8_t *frame;
    size_t length;
    int taken = 0;
    for (; taken < FRAMES_PER_TURN && (frame = port_peek(&each->port, &length)); taken++) {
        if (each->node == UNKNOWN_NODE)
            greet(self, each, frame, length);
        else
            sim_send(self, &self->nodes[each->node].ports[HOST_PORT], self->now, frame, length);
        port_release(&each->port);
    }
    return taken == FRAMES_PER_TURN;
}

static void hand_over(connection *each)
{
    while (each->backlog.count) {
        const lab_event *first = each->backlog.heap;
        /* After any other error the frame is lost, as on a wire. A rank that has gone is dropped by the caller. */
        if (send(each->port.socket, first->frame, first->length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EAGAIN)
            return;
        free(events_pop(&each->backlog).frame);
    }
}

static uint64_t real_time(const sim *self) { return (monotonic_ns() - self->sockets->origin_ns) * PS_PER_NS; }

void sim_serve(sim *self, int control)
{
    sim_sockets *sockets = self->sockets;
    /* Their groups may have changed. */
    for (uint32_t node = 0; node < self->node_count; node++)
        if (self->nodes[node].processor)
            sim_wake(self, node, self->now);
    for (bool stop = false; !stop;) {
        bool more = false;
        uint64_t now = real_time(self);
        sim_run_until(self, now);
        self->now = larger(self->now, now);
        for (uint32_t i = 0; i < sockets->count; i++)
            more |= take_frames(self, &sockets->connections[i]);
        sim_run_until(self, now + LOOKAHEAD_PS);
        for (uint32_t i = sockets->count; i--;) {
            connection *each = &sockets->connections[i];
            hand_over(each);
            if (each->port.is_closed && each->port.next_slot == each->port.inbox_count)
                drop_connection(sockets, i);
        }
        sockets->watched[0] = (struct pollfd){sockets->listener, POLLIN, 0};
        sockets->watched[1] = (struct pollfd){control, POLLIN, 0};
        for (uint32_t i = 0; i < sockets->count; i++) {
            const connection *each = &sockets->connections[i];
            sockets->watched[2 + i] = (struct pollfd){each->port.socket, POLLIN | (each->backlog.count ? POLLOUT : 0), 0};
        }
        now = real_time(self);
        uint64_t wait = more ? 0 : smaller((larger(events_next_time(&self->events), now) - now) / PS_PER_NS, IDLE_NS);
        /* Failing, as on a signal, only ends the sleep early. */
        ppoll(sockets->watched, sockets->count + 2, &(struct timespec){0, (long)wait}, NULL);
        stop = sockets->watched[1].revents;
        if (sockets->watched[0].revents)
            accept_connection(sockets);
    }
}
