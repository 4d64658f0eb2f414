/* A rank on a NIC's queue pairs: the transport that its collectives see, and the network that its communicator drives. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bytes.h"
#include "datagram_routes.h"
#include "packet_port.h"

#define COMPLETION_BATCH 32
#define REROUTE_INTERVAL_NS 1000000000u

typedef struct verbs_network {
    epic_network network;
    epic_transport transport;
    epic_verbs *nic;
    epic_arena arena; /* Holds every buffer, so that one memory region serves. */
    struct ibv_mr *region;
    verbs_pair pairs[RANK_MAX_QUEUES];
    uint32_t pair_count;
    datagram_routes routes;
    uint32_t next_pleading;
    uint64_t progress; /* Counts the connections' completions. */
    verbs_pair *latest; /* To have had a completion. */
    struct ibv_wc batch[COMPLETION_BATCH];
    int batch_size, batch_next;
    bool is_armed; /* The next completion will wake whoever sleeps on `readable`. */
    uint32_t next_rerouted;
    uint64_t reroute_at;
} verbs_network;

static verbs_network *owner(epic_transport *transport)
{
    return (verbs_network *)((char *)transport - offsetof(verbs_network, transport));
}

/* No peer may write here. A write uses PSNs without a completion, and a pair could not find its place again. */
static uint32_t register_memory(epic_transport *transport, void *memory, size_t length)
{
    (void)transport, (void)memory, (void)length;
    return 0;
}

/* Pairs take turns, since a datagram carries only one plea. */
static uint32_t plea_for(verbs_network *self, uint32_t address)
{
    for (uint32_t i = 0; i < self->pair_count; i++) {
        const verbs_pair *pair = &self->pairs[(self->next_pleading + i) % self->pair_count];
        if (pair->spec.connection.peer_address == address && pair_plea(pair)) {
            self->next_pleading = pair->index + 1;
            return pair_plea(pair);
        }
    }
    return 0;
}

static bool post_send(epic_transport *transport, uint32_t queue, const epic_send *send)
{
    verbs_network *self = owner(transport);
    verbs_pair *pair = &self->pairs[queue];
    pair_request request = {send->data, send->length, send->immediate, send->has_immediate, send->remote_qpn, NULL, NULL};
    if (pair->spec.datagram) {
        datagram_peer *peer = routes_find_peer(&self->routes, (uint32_t)send->remote_address);
        if (!peer)
            return false;
        routes_direct(&self->routes, peer, send->path % TRANSPORT_PATHS, &request);
        request.immediate = plea_for(self, peer->address);
        request.has_immediate = request.immediate != 0;
    }
    return !send->is_write && pair_post(&pair->sends, request);
}

static bool post_receive(epic_transport *transport, uint32_t queue, uint8_t *buffer, uint32_t capacity)
{
    verbs_pair *pair = &owner(transport)->pairs[queue];
    return pair_post(&pair->receives, (pair_request){.data = buffer, .length = capacity});
}

static void note_completion(verbs_network *self, const epic_completion *completion)
{
    if (!self->pairs[completion->queue].spec.datagram)
        self->progress++;
    else if (completion->event == EPIC_RECEIVED && completion->immediate)
        for (uint32_t i = 0; i < self->pair_count; i++)
            pair_on_plea(&self->pairs[i], completion->immediate);
}

static bool poll_completion(epic_transport *transport, epic_completion *completion)
{
    verbs_network *self = owner(transport);
    for (;;) {
        if (self->latest && pair_take_sent(self->latest, completion)) {
            note_completion(self, completion);
            return true;
        }
        if (self->batch_next >= self->batch_size) {
            self->batch_next = 0;
            self->batch_size = ibv_poll_cq(self->nic->completions, COMPLETION_BATCH, self->batch);
            if (self->batch_size < 0)
                rank_fail(self->network.rank, EPIC_ERROR_SYSTEM, "cannot poll the NIC's completion queue");
            if (self->batch_size <= 0)
                return false;
        }
        const struct ibv_wc *done = &self->batch[self->batch_next++];
        self->latest = &self->pairs[pair_index_of(done)];
        if (pair_on_completion(self->latest, done, completion)) {
            note_completion(self, completion);
            return true;
        }
    }
}

static void shut_down(epic_transport *transport, uint32_t queue) { pair_close(&owner(transport)->pairs[queue]); }

static void seek_path(epic_transport *transport, uint32_t queue)
{
    verbs_network *self = owner(transport);
    pair_seek_path(&self->pairs[queue], self->progress, monotonic_ns());
}

/* Pairs take turns, with a pause after each failure, since the kernel blocks while it looks for an absent neighbour. */
static void reroute(verbs_network *self)
{
    for (uint32_t i = 0; i < self->pair_count; i++) {
        verbs_pair *pair = &self->pairs[(self->next_rerouted + i) % self->pair_count];
        if (pair->state != PAIR_UNROUTED || monotonic_ns() < self->reroute_at)
            continue;
        pair_reroute(pair);
        if (pair->state == PAIR_UNROUTED) {
            self->next_rerouted = pair->index + 1;
            self->reroute_at = monotonic_ns() + REROUTE_INTERVAL_NS;
            return;
        }
    }
}

static bool exchange(epic_network *network)
{
    verbs_network *self = (verbs_network *)network;
    struct ibv_cq *woken;
    void *unused;
    if (!ibv_get_cq_event(self->nic->events, &woken, &unused)) {
        ibv_ack_cq_events(woken, 1);
        self->is_armed = false;
    } else if (errno != EAGAIN && errno != EINTR) {
        rank_fail(network->rank, EPIC_ERROR_SYSTEM, "the NIC is gone: %s", strerror(errno));
        network->readable = -1; /* It would be readable for ever. */
    }
    reroute(self);
    /* Arm it before polling, or a completion in between would wake nobody. */
    if (!self->is_armed && !(self->is_armed = !ibv_req_notify_cq(self->nic->completions, 0)))
        rank_fail(network->rank, EPIC_ERROR_SYSTEM, "the NIC will not report completions");
    rank_progress(network->rank, monotonic_ns());
    for (verbs_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++) {
        pair_feed(pair);
        if (pair->fault)
            rank_fail(network->rank, EPIC_ERROR_TRANSPORT, "queue pair 0x%x broke: %s", pair->qp->qp_num, pair->fault);
    }
    return false;
}

static uint64_t deadline(epic_network *network)
{
    const verbs_network *self = (verbs_network *)network;
    for (const verbs_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++)
        if (pair->state == PAIR_UNROUTED)
            return smaller(self->reroute_at, rank_next_work(network->rank));
    return rank_next_work(network->rank);
}

static bool is_quiet(epic_network *network)
{
    const verbs_network *self = (verbs_network *)network;
    for (const verbs_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++)
        if (pair->state != PAIR_CLOSED && pair->sends.completed != pair->sends.posted)
            return false;
    return true;
}

static void close_network(epic_network *network)
{
    verbs_network *self = (verbs_network *)network;
    for (uint32_t i = 0; i < self->pair_count; i++)
        pair_close(&self->pairs[i]);
    routes_close(&self->routes);
    if (self->region)
        ibv_dereg_mr(self->region);
    if (self->arena.base)
        munmap(self->arena.base, self->arena.used);
    if (self->nic->ends_with_network)
        epic_verbs_destroy(self->nic);
    free(self);
}

static bool choose_pairs(verbs_network *self, const epic_group *group, uint32_t rank, uint64_t floor_ns, char *error)
{
    epic_queue_spec specs[RANK_MAX_QUEUES];
    const epic_member *member = &group->members[rank];
    uint32_t count = rank_queue_specs(group, rank, specs);
    for (uint32_t i = 0; i < count; i++) {
        verbs_pair *pair = &self->pairs[self->pair_count++];
        *pair = (verbs_pair){specs[i], self->nic, nic_find_pair(self->nic, specs[i].connection.qpn), i,
                             .counters = &self->network.counters, .state = PAIR_CLOSED};
        pair->sends = (pair_ring){.depth = specs[i].send_depth, .psn = specs[i].first_psn};
        pair->receives = (pair_ring){.depth = specs[i].receive_depth, .psn = specs[i].first_psn};
        pair->spec.connection.retransmit_ns = port_retransmit_ns(specs[i].connection.retransmit_ns, floor_ns);
        self->network.retransmit_ns = larger(self->network.retransmit_ns, pair_resend_ns(pair));
        if (!pair->qp || !member->qpn_count || member->address != self->nic->address) {
            snprintf(error, NETWORK_ERROR_SIZE, "the group was not made with this address and these queue pairs for rank %u", rank);
            return false;
        }
        if (pair_path_mtu(pair) > self->nic->mtu) {
            snprintf(error, NETWORK_ERROR_SIZE, "the group needs a path MTU of %u bytes, but the NIC's is %u",
                     pair_path_mtu(pair), self->nic->mtu);
            return false;
        }
    }
    return true;
}

/* The rank's first receives wait in the pairs, which are still closed. */
static void lay_out(verbs_network *self, const epic_group *group, uint32_t rank, const epic_options *options)
{
    self->routes.peers = epic_take(&self->arena, group->ranks, sizeof *self->routes.peers);
    for (verbs_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++) {
        pair->sends.requests = epic_take(&self->arena, pair->sends.depth, sizeof(pair_request));
        pair->receives.requests = epic_take(&self->arena, pair->receives.depth, sizeof(pair_request));
        pair->header = epic_take(&self->arena, pair->spec.datagram, PAIR_GRH_BYTES);
    }
    self->network.rank = rank_create(&self->arena, group, rank, options, &self->transport);
}

/* Returns what could not be done, with errno set, or null. */
static const char *start(verbs_network *self, const epic_group *group, uint32_t rank, const epic_options *options)
{
    lay_out(self, group, rank, options);
    /* Pages of their own, since libibverbs may keep whole pages from a child process. */
    void *memory = mmap(NULL, self->arena.used, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return "allocate the rank's buffers";
    self->arena = (epic_arena){memory, 0};
    lay_out(self, group, rank, options);
    if (!(self->region = ibv_reg_mr(self->nic->domain, self->arena.base, self->arena.used, IBV_ACCESS_LOCAL_WRITE)))
        return "register the rank's buffers (see `ulimit -l`)";
    if (!routes_open(&self->routes, &self->pairs[0], group, rank))
        return "find the next hop to every rank (see `ip route` and `ip neighbour`)";
    for (verbs_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++) {
        const datagram_peer *peer = routes_find_peer(&self->routes, pair->spec.connection.peer_address);
        pair->peer_is_on_verbs = peer && peer->is_on_verbs;
        pair->memory_key = self->region->lkey;
        if ((errno = pair_connect(pair)))
            return "connect a queue pair";
    }
    return NULL;
}

epic_network *verbs_network_open(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                 char error[NETWORK_ERROR_SIZE])
{
    snprintf(error, NETWORK_ERROR_SIZE, "out of memory");
    verbs_network *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    epic_options chosen = *options;
    chosen.min_retransmit_ns = port_retransmit_ns(0, options->min_retransmit_ns);
    self->nic = context;
    self->transport = (epic_transport){register_memory, post_send, post_receive, poll_completion, shut_down, seek_path};
    self->network = (epic_network){.readable = self->nic->events->fd, .exchange = exchange, .deadline = deadline,
                                   .is_quiet = is_quiet, .close = close_network};
    if (choose_pairs(self, group, rank, options->min_retransmit_ns, error)) {
        self->nic->is_spent = true;
        self->nic->traffic_class = (uint8_t)group->traffic.traffic_class;
        const char *undone = start(self, group, rank, &chosen);
        if (!undone) {
            rank_allow_for_resends(self->network.rank, self->network.retransmit_ns);
            return &self->network;
        }
        snprintf(error, NETWORK_ERROR_SIZE, "cannot %s: %s", undone, strerror(errno));
    }
    close_network(&self->network);
    return NULL;
}

epic_status epic_verbs_open_sized(epic_verbs *verbs, const epic_group *group, uint32_t rank, const epic_options *options,
                                  epic_comm **comm, const epic_sizes *sizes)
{
    if (comm && (!verbs || verbs->is_spent))
        return comm_refuse(EPIC_ERROR_ARGUMENT, "these queue pairs could not be made, or have been used", comm);
    if (comm && verbs->owner != getpid())
        return comm_refuse(EPIC_ERROR_ARGUMENT, "these queue pairs belong to the parent process", comm);
    return comm_open(verbs_network_open, verbs, group, rank, options, comm, sizes);
}

#undef epic_verbs_open
epic_status epic_verbs_open(epic_verbs *verbs, const epic_group *group, uint32_t rank, const epic_options *options,
                            epic_comm **comm)
{
    return epic_verbs_open_sized(verbs, group, rank, options, comm, &first_sizes);
}
