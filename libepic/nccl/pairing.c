#define _GNU_SOURCE
#include "pairing.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bytes.h"
#include "device.h"
#include "managed.h"
#include "packet_port.h"

#define QPNS_IN_BLOCK (1u << WIRE_GROUP_QPN_SHIFT)
#define GREETING_NS 10000000000u

_Static_assert(MAX_CONNECTIONS * QPNS_IN_BLOCK == WIRE_SWITCH_QPN_BIT, "connections have the upper half of the numbers");

static bool transfer(pairing *self, bool is_sent, uint8_t *data, size_t size, uint64_t timeout_ns)
{
    nccl_queue *queue = &self->queue;
    for (uint64_t deadline = monotonic_ns() + timeout_ns; size;) {
        ssize_t moved = is_sent ? send(queue->peer_socket, data, size, MSG_NOSIGNAL) : recv(queue->peer_socket, data, size, 0);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
            deadline = monotonic_ns() + timeout_ns;
            continue;
        }
        if (!moved || errno == ECONNRESET || errno == EPIPE)
            return fault_set(&queue->fault, NCCL_REMOTE_ERROR, "the peer has closed the connection, or died");
        if (errno != EAGAIN && errno != EINTR)
            return fault_set(&queue->fault, NCCL_REMOTE_ERROR, "cannot reach the peer over TCP: %s", strerror(errno));
        if (monotonic_ns() > deadline)
            return fault_set(&queue->fault, NCCL_REMOTE_ERROR, "nothing came from the peer for %.3g s", (double)timeout_ns / 1e9);
        if (!queue_may_go_on(queue))
            return false;
        poll(&(struct pollfd){queue->peer_socket, is_sent ? POLLOUT : POLLIN, 0}, 1, QUEUE_PATIENCE_MS);
    }
    return true;
}

bool pairing_tell(pairing *self, const void *data, size_t size) { return transfer(self, true, (uint8_t *)data, size, the_device.options.timeout_ns); }
bool pairing_hear(pairing *self, void *data, size_t size) { return transfer(self, false, data, size, the_device.options.timeout_ns); }

/* Numbers with WIRE_SWITCH_QPN_BIT are never planned for a host, so a connection can have a block of them. The name of an
 * abstract socket keeps the host's other processes off it. Starting at random keeps out a former connection's packets. */
static bool claim_numbers(pairing *self, uint32_t qpns[WIRE_GROUP_QPNS])
{
    if ((self->claim = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0)
        return fault_set(&self->queue.fault, NCCL_SYSTEM_ERROR, "cannot open a socket: %s", strerror(errno));
    uint64_t random = unique_number();
    for (uint32_t tried = 0; tried < MAX_CONNECTIONS; tried++) {
        uint32_t block = (uint32_t)((random + tried) % MAX_CONNECTIONS);
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "epic-nccl-%08x-%u", the_device.member.address, block);
        if (!bind(self->claim, (struct sockaddr *)&name, sizeof name)) {
            uint32_t start = (uint32_t)(random >> 32) % (QPNS_IN_BLOCK / WIRE_GROUP_QPNS) * WIRE_GROUP_QPNS;
            for (uint32_t index = 0; index < WIRE_GROUP_QPNS; index++)
                qpns[index] = WIRE_SWITCH_QPN_BIT + block * QPNS_IN_BLOCK + start + index;
            return true;
        }
        if (errno != EADDRINUSE)
            return fault_set(&self->queue.fault, NCCL_SYSTEM_ERROR, "cannot claim queue-pair numbers: %s", strerror(errno));
    }
    return fault_set(&self->queue.fault, NCCL_SYSTEM_ERROR, "this host has %d connections already: lower NCCL_MAX_NCHANNELS",
                     MAX_CONNECTIONS);
}

static bool describe_own_end(pairing *self)
{
    const nccl_device *device = &the_device;
    pair_end *own = &self->ends[self->rank];
    *own = (pair_end){device->member, device->ring.retransmit_ns, device->traffic.link_rate, device->ring.mtu,
                      device->ring.window, {0}};
    if (!device->uses_verbs)
        return claim_numbers(self, own->qpns);
    char error[NETWORK_ERROR_SIZE];
    return comm_reserve_pairs(own->member.address, 2, 1, own->qpns, error) || fault_set(&self->queue.fault, NCCL_SYSTEM_ERROR, "%s", error);
}

static bool open_group(pairing *self)
{
    const pair_end *a = &self->ends[SENDER], *b = &self->ends[RECEIVER];
    if (a->member.address == b->member.address) /* Neither a NIC nor a switch would turn their frames round. */
        return true;
    for (uint32_t rank = 0; rank < 2; rank++) {
        self->members[rank] = self->ends[rank].member;
        self->members[rank].qpn_count = WIRE_GROUP_QPNS;
        self->members[rank].qpns = self->ends[rank].qpns;
        self->seats[rank] = (epic_seat){rank, WIRE_FIRST_SOURCE_PORT | (uint16_t)(self->key >> 32)};
    }
    /* The planned numbers only index each end's table, and tell the software transport which frames are its own. */
    uint32_t side_qpn = self->ends[self->rank].qpns[0];
    epic_group group = {
        .ranks = 2, .side_qpn = side_qpn, .first_psn = self->key & 0xFFFFFF, .members = self->members,
        .everyone = {2, side_qpn + WIRE_EVERYONE_QPN, (uint32_t)smaller(a->mtu, b->mtu), (uint32_t)smaller(a->window, b->window),
                     larger(a->retransmit_ns, b->retransmit_ns), self->seats},
        .local_fabric = *the_device.local_fabric ? the_device.local_fabric : NULL,
        .traffic = {.traffic_class = the_device.traffic.traffic_class, .paths = 1, .link_rate = smaller(a->link_rate, b->link_rate)},
    };
    epic_options options = the_device.options;
    options.fresh_switches = 1; /* It has none. */
    epic_status status = epic_open(&group, self->rank, &options, &self->queue.comm);
    return fault_check(&self->queue.fault, status, self->queue.comm);
}

/* The sender says the key before it does anything slow, so that a stranger cannot keep a listener waiting for long. */
static bool greet(pairing *self)
{
    if (self->rank == SENDER)
        return pairing_tell(self, &self->key, sizeof self->key);
    uint64_t key = 0;
    self->is_stranger = !transfer(self, false, (uint8_t *)&key, sizeof key, GREETING_NS) || key != self->key;
    return !self->is_stranger;
}

bool pairing_open(nccl_queue *queue)
{
    pairing *self = (pairing *)queue;
    uint8_t is_ready = 1; /* No packet is sent before both ends can take it. */
    bool is_open = greet(self) && describe_own_end(self) && pairing_tell(self, &self->ends[self->rank], sizeof(pair_end)) &&
                   pairing_hear(self, &self->ends[!self->rank], sizeof(pair_end)) && open_group(self) &&
                   pairing_tell(self, &is_ready, 1) && pairing_hear(self, &is_ready, 1);
    if (!is_open)
        shutdown(queue->peer_socket, SHUT_RDWR);
    return is_open;
}

void pairing_close(nccl_queue *queue)
{
    pairing *self = (pairing *)queue;
    const pair_end *own = &self->ends[self->rank];
    if (the_device.uses_verbs && own->qpns[0])
        comm_release_pairs(own->member.address, own->qpns[0]);
    if (self->claim >= 0)
        close(self->claim);
    shutdown(queue->peer_socket, SHUT_RDWR); /* A forked child may hold a copy. */
    close(queue->peer_socket);
}
