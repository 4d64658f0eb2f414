/* The software transport on a port. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "network.h"
#include "roce_port.h"
#include "soft_host.h"

#define FRAMES_PER_TURN 64

typedef struct soft_network {
    epic_network network;
    soft_host *host;
    roce_port port;
    uint64_t timeouts_seen;
    int send_error;
    char send_fault[96];
} soft_network;

static void fail_as_refused(epic_rank *rank, const uint8_t *message)
{
    local_refusal refusal;
    memcpy(&refusal, message, sizeof refusal);
    rank_fail(rank, EPIC_ERROR_SYSTEM, "the local fabric cannot take another connection: %s%s", strerror(refusal.error),
              refusal.error == EMFILE ? " (it has one for each rank of each group: raise its `ulimit -Hn`)" : "");
}

/* A link may come up again, so a refusal to send is only kept for a timeout's message. An MTU will not grow, and a
 * packet that is too long for it may vanish without an error. */
static void look_for_local_faults(soft_network *self)
{
    epic_rank *rank = self->network.rank;
    int error = self->port.frames.send_error;
    if (error != self->send_error) {
        self->send_error = error;
        snprintf(self->send_fault, sizeof self->send_fault, "%s", strerror(error));
        rank->send_fault = error ? self->send_fault : NULL;
    }
    if (*self->port.interface && (error == EMSGSIZE || self->network.counters.timeouts != self->timeouts_seen)) {
        char reason[NETWORK_ERROR_SIZE];
        self->timeouts_seen = self->network.counters.timeouts;
        if (!roce_port_check_mtu(&self->port, reason, sizeof reason))
            rank_fail(rank, EPIC_ERROR_SYSTEM, "%s", reason);
    }
}

static bool exchange(epic_network *network)
{
    soft_network *self = (soft_network *)network;
    packet_port *port = &self->port.frames;
    uint64_t now = monotonic_ns();
    const uint8_t *frame;
    size_t length;
    int taken = 0;
    for (; taken < FRAMES_PER_TURN && (frame = port_peek(port, &length)); taken++) {
        if (length == sizeof(local_refusal))
            fail_as_refused(network->rank, frame);
        else
            soft_host_receive(self->host, frame, length, now);
        port_release(port);
    }
    while ((length = soft_host_transmit(self->host, port_reserve(port), now)))
        port_commit(port, length);
    port_flush(port);
    look_for_local_faults(self);
    if (port->is_closed && port->next_slot == port->inbox_count) {
        rank_fail(network->rank, EPIC_ERROR_SYSTEM, "the local fabric has stopped");
        network->readable = -1;
    }
    return port_peek(port, &length);
}

static uint64_t deadline(epic_network *network) { return soft_host_deadline(((soft_network *)network)->host); }
static bool is_quiet(epic_network *network) { return softrc_is_quiet(((soft_network *)network)->host->rc); }

static void close_network(epic_network *network)
{
    soft_network *self = (soft_network *)network;
    roce_port_close(&self->port);
    free(self->host);
    free(self);
}

epic_network *soft_network_open(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                char error[NETWORK_ERROR_SIZE])
{
    (void)context;
    epic_options chosen = *options;
    uint64_t planned = larger(group->members[rank].tree.retransmit_ns, group->everyone.retransmit_ns);
    chosen.min_retransmit_ns = port_retransmit_ns(planned, options->min_retransmit_ns);
    snprintf(error, NETWORK_ERROR_SIZE, "out of memory");
    soft_network *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    if (!roce_port_open(&self->port, group, rank, error, NETWORK_ERROR_SIZE) ||
        !(self->host = soft_host_create(group, rank, &chosen, &self->network.counters))) {
        close_network(&self->network);
        return NULL;
    }
    /* The margin lets the background thread come late, which a lower floor than the default does not. */
    if (self->host->rank->tree.ranks && !chosen.takes_turns && chosen.min_retransmit_ns >= port_retransmit_ns(0, 0))
        softrc_defer_acks(self->host->rc, self->host->rank->tree.channel.queue, chosen.min_retransmit_ns / 8 * 7);
    self->network = (epic_network){self->host->rank, {0}, chosen.min_retransmit_ns, self->port.frames.socket,
                                   exchange, deadline, is_quiet, close_network};
    return &self->network;
}
