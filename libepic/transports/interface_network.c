/* The software transport on a Linux interface. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "roce_port.h"
#include "soft_network.h"

typedef struct interface_network {
    soft_network soft;
    roce_port port;
    uint64_t timeouts_seen;
    int send_error;
    char send_fault[96];
} interface_network;

/* A link may come up again, so a refusal to send is only kept for a timeout's message. An MTU will not grow, and a
 * packet that is too long for it may vanish without an error. */
static void look_for_local_faults(interface_network *self)
{
    epic_rank *rank = self->soft.network.rank;
    int error = self->port.frames.send_error;
    if (error != self->send_error) {
        self->send_error = error;
        snprintf(self->send_fault, sizeof self->send_fault, "%s", strerror(error));
        rank->send_fault = error ? self->send_fault : NULL;
    }
    if (error == EMSGSIZE || self->soft.network.counters.timeouts != self->timeouts_seen) {
        char reason[NETWORK_ERROR_SIZE];
        self->timeouts_seen = self->soft.network.counters.timeouts;
        if (!roce_port_check_mtu(&self->port, reason, sizeof reason))
            rank_fail(rank, EPIC_ERROR_SYSTEM, "%s", reason);
    }
}

static bool exchange(epic_network *network)
{
    interface_network *self = (interface_network *)network;
    packet_port *port = &self->port.frames;
    uint64_t now = monotonic_ns();
    const uint8_t *frame;
    size_t length;
    int taken = 0;
    for (; taken < FRAMES_PER_TURN && (frame = port_peek(port, &length)); taken++) {
        soft_host_receive(self->soft.host, frame, length, now);
        port_release(port);
    }
    for (uint8_t *room; (length = soft_host_transmit(self->soft.host, room = port_reserve(port), now));)
        roce_port_commit(&self->port, room, length, now);
    port_flush(port);
    look_for_local_faults(self);
    return port_peek(port, &length);
}

static uint64_t deadline(epic_network *network) { return soft_host_deadline(((soft_network *)network)->host); }

static void close_network(epic_network *network)
{
    interface_network *self = (interface_network *)network;
    roce_port_close(&self->port);
    free(self->soft.host);
    free(self);
}

epic_network *interface_network_open(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                     char error[NETWORK_ERROR_SIZE])
{
    (void)context;
    interface_network *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    bool is_open = roce_port_open(&self->port, group, rank, options->timeout_ns, error, NETWORK_ERROR_SIZE);
    self->soft.network = (epic_network){.readable = self->port.frames.socket, .exchange = exchange, .deadline = deadline, .close = close_network};
    if (!is_open || !soft_network_start(&self->soft, group, rank, options)) {
        close_network(&self->soft.network);
        return NULL;
    }
    softrc_set_macs(self->soft.host->rc, self->port.mac, self->port.gateway_mac);
    return &self->soft.network;
}
