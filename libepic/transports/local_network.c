/* The software transport on a local fabric. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "local_link.h"
#include "packet_port.h"
#include "soft_network.h"

#define FRAMES_PER_FLUSH 16
#define FULL_RING_WAIT_NS 200000u

typedef struct local_network {
    soft_network soft;
    local_link link;
    bool may_have_slept, is_full;
} local_network;

static void look_for_the_end(local_network *self)
{
    epic_network *network = &self->soft.network;
    int refusal = self->link.refusal;
    if (refusal)
        rank_fail(network->rank, EPIC_ERROR_SYSTEM, "the local fabric cannot take another connection: %s%s", strerror(refusal),
                  refusal == EMFILE ? " (it has one for each rank of each group: raise its `ulimit -Hn`)" : "");
    if (self->link.is_closed) {
        rank_fail(network->rank, EPIC_ERROR_SYSTEM, "the local fabric has stopped");
        network->readable = -1;
    }
}

static void transmit(local_network *self, uint64_t now)
{
    uint8_t *room;
    size_t length;
    for (int sent = 1; (room = local_link_room(&self->link, ROCE_MAX_FRAME)); sent++) {
        if (!(length = soft_host_transmit(self->soft.host, room, now)))
            break;
        local_link_send(&self->link, room, length);
        if (sent % FRAMES_PER_FLUSH == 0)
            local_link_flush(&self->link);
    }
    local_link_flush(&self->link);
    if ((self->is_full = !room)) /* Its timeouts must go on, also if the fabric has stopped reading. */
        rank_progress(self->soft.network.rank, now);
}

static bool exchange(epic_network *network)
{
    local_network *self = (local_network *)network;
    uint64_t now = monotonic_ns();
    if (self->may_have_slept)
        local_link_read_socket(&self->link);
    self->may_have_slept = false;
    const uint8_t *frame;
    size_t length;
    for (int taken = 0; taken < FRAMES_PER_TURN && (frame = local_link_peek(&self->link, &length)); taken++) {
        soft_host_receive(self->soft.host, frame, length, now);
        local_link_release(&self->link);
    }
    transmit(self, now);
    if (local_link_peek(&self->link, &length))
        return true;
    look_for_the_end(self);
    return false;
}

static uint64_t deadline(epic_network *network)
{
    local_network *self = (local_network *)network;
    self->may_have_slept = true;
    if (!local_link_prepare_to_sleep(&self->link))
        return 0;
    return self->is_full ? monotonic_ns() + FULL_RING_WAIT_NS : soft_host_deadline(self->soft.host);
}

static void close_network(epic_network *network)
{
    local_network *self = (local_network *)network;
    local_link_close(&self->link);
    free(self->soft.host);
    free(self);
}

epic_network *local_network_open(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                 char error[NETWORK_ERROR_SIZE])
{
    (void)context;
    local_network *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    const epic_member *member = &group->members[rank];
    local_greeting greeting = {member->address, group->side_qpn};
    int failure = local_link_connect(&self->link, group->local_fabric, greeting, (uint32_t)larger(member->tree.window, group->everyone.window));
    if (failure)
        snprintf(error, NETWORK_ERROR_SIZE, "cannot reach the local fabric at %s: %s", group->local_fabric, strerror(failure));
    self->may_have_slept = true; /* A refusal may be waiting. */
    self->soft.network = (epic_network){.readable = self->link.socket, .exchange = exchange, .deadline = deadline, .close = close_network};
    if (!failure && soft_network_start(&self->soft, group, rank, options))
        return &self->soft.network;
    close_network(&self->soft.network);
    return NULL;
}
