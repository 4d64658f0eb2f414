/* What libepic's verbs transport does on a simulated NIC: queues, datagrams, connecting again, and changing paths. */
#include <stdlib.h>

#include "bytes.h"
#include "sim_nic_state.h"

#define SMALLEST_PATH_MTU 256u
#define RECONNECTING_NS 1000000u
#define RESEND_TIMEOUTS 4 /* A NIC may wait four times as long as it is told. */
#define RESENDS_BEFORE_GUESSING 2
#define TURN_SHIFT 24

void nic_complete(sim_nic *nic, const nic_pair *pair, epic_event event, uint32_t length, uint32_t immediate)
{
    nic->completions[nic->completed++ % nic->completion_capacity] = (epic_completion){event, pair->index, length, immediate};
    nic->progress += !pair->spec.datagram;
}

void nic_complete_send(sim_nic *nic, nic_pair *pair)
{
    const epic_send *send = &nic_send_at(pair, pair->sends_completed++)->send;
    nic_complete(nic, pair, EPIC_SENT, send->length, send->immediate);
    pair->search.is_on = pair->search.is_peers_turn = false;
}

static void connect_pair(nic_pair *pair, uint64_t ready_at)
{
    bool is_waiting = pair->sends_completed < pair->sends_posted;
    uint32_t psn = is_waiting ? nic_send_at(pair, pair->sends_completed)->first_psn : pair->free_psn;
    pair->hardware = (nic_hardware){ready_at, pair->sends_completed, psn, psn, .deadline = EPIC_NEVER, .expected_psn = pair->message_psn};
}

static void reconnect(sim_nic *nic, nic_pair *pair)
{
    /* Both directions of a tree's edge restart at one PSN, so that reflected MSNs stay true. */
    while (pair->spec.is_tree_edge && pair->sends_completed < smaller(pair->buffers_filled, pair->sends_posted))
        nic_complete_send(nic, pair);
    nic->own_counters->reconnections++;
    connect_pair(pair, nic->now + RECONNECTING_NS);
}

static void move(sim_nic *nic, nic_pair *pair)
{
    pair->search.path = (pair->search.path + 1) % TRANSPORT_PATHS;
    reconnect(nic, pair);
}

void nic_on_giving_up(sim_nic *nic, nic_pair *pair)
{
    nic_search *search = &pair->search;
    search->is_peers_turn = search->is_on && ++search->turn % 2 == 0 && pair->peer_is_nic;
    if (search->is_on && !search->is_peers_turn)
        move(nic, pair);
    else
        reconnect(nic, pair);
}

static void seek_path(epic_transport *transport, uint32_t queue)
{
    sim_nic *nic = (sim_nic *)transport;
    nic_pair *pair = &nic->pairs[queue];
    nic_search *search = &pair->search;
    if (pair->sends_completed != pair->sends_posted) {
        search->is_on = true;
    } else if (pair->peer_is_nic || !pair->buffers_filled) {
        return;
    } else if (!search->quiet_since || search->progress != nic->progress) {
        search->progress = nic->progress;
        search->quiet_since = nic->now;
    } else if (nic->now - search->quiet_since >= RESENDS_BEFORE_GUESSING * RESEND_TIMEOUTS * pair->timeout_ns) {
        search->quiet_since = nic->now;
        move(nic, pair);
    }
}

/* Asks another NIC to change the source port of its ACKs. It follows a datagram here, and is its immediate on verbs. */
static uint32_t plea_for(sim_nic *nic, uint32_t address)
{
    for (uint32_t i = 0; i < nic->pair_count; i++) {
        const nic_pair *pair = &nic->pairs[(nic->next_pleading + i) % nic->pair_count];
        if (pair->spec.connection.peer_address == address && pair->search.is_peers_turn) {
            nic->next_pleading = pair->index + 1;
            return (uint32_t)pair->search.turn << TURN_SHIFT | pair->spec.connection.peer_qpn;
        }
    }
    return 0;
}

static nic_pair *find_pair(sim_nic *nic, uint32_t qpn)
{
    for (nic_pair *pair = nic->pairs; pair < nic->pairs + nic->pair_count; pair++)
        if (pair->spec.connection.qpn == qpn && !pair->is_closed)
            return pair;
    return NULL;
}

static void on_plea(sim_nic *nic, uint32_t plea)
{
    nic_pair *pair = find_pair(nic, plea & ROCE_PSN_MASK);
    if (pair && pair->search.turn_obeyed != plea >> TURN_SHIFT) {
        pair->search.turn_obeyed = (uint8_t)(plea >> TURN_SHIFT);
        move(nic, pair);
    }
}

static bool post_send(epic_transport *transport, uint32_t queue, const epic_send *send)
{
    nic_pair *pair = &((sim_nic *)transport)->pairs[queue];
    if (pair->sends_posted - pair->sends_completed == pair->spec.send_depth)
        return false;
    uint32_t packets = (uint32_t)larger(1, divide_up(send->length, pair->path_mtu));
    *nic_send_at(pair, pair->sends_posted++) = (nic_send){*send, pair->free_psn, packets};
    pair->free_psn += packets;
    return true;
}

static bool post_receive(epic_transport *transport, uint32_t queue, uint8_t *data, uint32_t capacity)
{
    nic_pair *pair = &((sim_nic *)transport)->pairs[queue];
    if (pair->buffers_posted - pair->buffers_filled == pair->spec.receive_depth)
        return false;
    pair->buffers[pair->buffers_posted++ % pair->spec.receive_depth] = (nic_buffer){data, capacity};
    return true;
}

static bool poll_completion(epic_transport *transport, epic_completion *completion)
{
    sim_nic *nic = (sim_nic *)transport;
    if (nic->polled == nic->completed)
        return false;
    *completion = nic->completions[nic->polled++ % nic->completion_capacity];
    return true;
}

static void shut_down(epic_transport *transport, uint32_t queue) { ((sim_nic *)transport)->pairs[queue].is_closed = true; }

static bool is_a_nic(const epic_group *group, uint32_t address)
{
    for (uint32_t rank = 0; rank < group->ranks; rank++)
        if (group->members[rank].address == address)
            return group->members[rank].qpn_count;
    return false;
}

static sim_nic *lay_out(epic_arena *arena, const epic_group *group, uint32_t rank, const epic_options *options, uint64_t timeout_ns)
{
    epic_queue_spec specs[RANK_MAX_QUEUES];
    uint32_t count = rank_queue_specs(group, rank, specs), capacity = 0;
    sim_nic *nic = epic_take(arena, 1, sizeof *nic);
    nic_pair *pairs = epic_take(arena, count, sizeof *pairs);
    for (uint32_t i = 0; i < count; i++) {
        const epic_connection *connection = &specs[i].connection;
        nic_pair pair = {specs[i], i, SMALLEST_PATH_MTU, larger(timeout_ns, connection->retransmit_ns),
                         .peer_is_nic = is_a_nic(group, connection->peer_address)};
        while (pair.path_mtu < connection->mtu)
            pair.path_mtu *= 2;
        pair.sends = epic_take(arena, specs[i].send_depth, sizeof *pair.sends);
        pair.buffers = epic_take(arena, specs[i].receive_depth, sizeof *pair.buffers);
        pair.free_psn = pair.unsent_psn = pair.message_psn = specs[i].first_psn;
        connect_pair(&pair, 0);
        capacity += specs[i].send_depth + specs[i].receive_depth + 1;
        if (nic)
            pairs[i] = pair;
    }
    epic_completion *completions = epic_take(arena, capacity, sizeof *completions);
    if (nic)
        *nic = (sim_nic){{NULL, post_send, post_receive, poll_completion, shut_down, seek_path}, .pair_count = count,
                         .completion_capacity = capacity, .pairs = pairs, .completions = completions};
    epic_rank *core = rank_create(arena, group, rank, options, nic ? &nic->transport : NULL);
    if (nic)
        nic->rank = core;
    return nic;
}

sim_nic *nic_create(const epic_group *group, uint32_t rank, const epic_options *options, const nic_settings *settings,
                    epic_counters *counters, nic_counters *own_counters)
{
    epic_arena arena = {0};
    lay_out(&arena, group, rank, options, settings->timeout_ns);
    arena = (epic_arena){calloc(1, arena.used), 0};
    if (!arena.base)
        return NULL;
    sim_nic *nic = lay_out(&arena, group, rank, options, settings->timeout_ns);
    nic->settings = *settings;
    nic->counters = counters;
    nic->own_counters = own_counters;
    rank_allow_for_resends(nic->rank, RESEND_TIMEOUTS * settings->timeout_ns);
    return nic;
}

epic_rank *nic_rank(sim_nic *nic) { return nic->rank; }

static void on_datagram(sim_nic *nic, nic_pair *pair, const roce_packet *packet)
{
    const nic_buffer *buffer = &pair->buffers[pair->buffers_filled % pair->spec.receive_depth];
    if (packet->opcode != ROCE_DATAGRAM || pair->buffers_filled == pair->buffers_posted)
        return;
    uint32_t length = (uint32_t)smaller(packet->length, buffer->capacity);
    memcpy(buffer->data, packet->payload, length);
    pair->buffers_filled++;
    nic_complete(nic, pair, EPIC_RECEIVED, length, 0);
    if (packet->length == length + NIC_PLEA_BYTES)
        on_plea(nic, load_be32(packet->payload + length));
}

static const epic_member *member_of(const sim_nic *nic) { return &nic->rank->group->members[nic->rank->rank]; }

void nic_receive(sim_nic *nic, const uint8_t *frame, size_t length, uint64_t now)
{
    nic->now = now;
    roce_packet packet;
    roce_verdict verdict = roce_read(frame, length, &packet);
    nic->counters->bad_icrcs += verdict == ROCE_BAD_ICRC;
    nic_pair *pair = verdict == ROCE_GOOD && packet.destination == member_of(nic)->address ? find_pair(nic, packet.qpn) : NULL;
    if (!pair || now < pair->hardware.ready_at)
        return;
    nic->counters->packets_received++;
    if (pair->spec.datagram)
        on_datagram(nic, pair, &packet);
    else if (packet.source == pair->spec.connection.peer_address)
        nic_on_packet(nic, pair, &packet);
    rank_progress(nic->rank, now);
}

static bool next_datagram(sim_nic *nic, nic_pair *pair, roce_packet *packet, uint8_t *payload)
{
    if (pair->sends_completed == pair->sends_posted)
        return false;
    const epic_send *send = &nic_send_at(pair, pair->sends_completed)->send;
    uint32_t plea = plea_for(nic, (uint32_t)send->remote_address);
    memcpy(payload, send->data, send->length);
    store_be32(payload + send->length, plea);
    *packet = (roce_packet){.destination = (uint32_t)send->remote_address, .opcode = ROCE_DATAGRAM, .qpn = send->remote_qpn,
                            .source_port = (uint16_t)transport_source_port(pair->spec.connection.source_port, send->path),
                            .source_qpn = pair->spec.connection.qpn, .payload = payload,
                            .length = send->length + (plea ? NIC_PLEA_BYTES : 0)};
    nic_complete_send(nic, pair);
    return true;
}

static bool next_packet(sim_nic *nic, nic_pair *pair, bool may_request, roce_packet *packet, uint8_t *payload)
{
    const epic_connection *connection = &pair->spec.connection;
    if (pair->is_closed || nic->now < pair->hardware.ready_at)
        return false;
    pair->hardware.ready_at = 0;
    if (pair->spec.datagram)
        return may_request && next_datagram(nic, pair, packet, payload);
    *packet = (roce_packet){.destination = connection->peer_address, .qpn = connection->peer_qpn,
                            .source_port = (uint16_t)transport_source_port(connection->source_port, pair->search.path)};
    return may_request ? nic_next_request(nic, pair, packet) : nic_next_reply(pair, packet);
}

/* Replies go first, and requests take turns. */
size_t nic_transmit(sim_nic *nic, uint8_t *frame, uint64_t now)
{
    nic->now = now;
    rank_progress(nic->rank, now);
    roce_packet packet;
    uint8_t payload[SIDE_MESSAGE_BYTES + NIC_PLEA_BYTES];
    for (uint32_t i = 0; i < 2 * nic->pair_count; i++) {
        nic_pair *pair = &nic->pairs[(nic->turn + 1 + i) % nic->pair_count];
        bool may_request = i >= nic->pair_count;
        if (!next_packet(nic, pair, may_request, &packet, payload))
            continue;
        nic->turn = may_request ? pair->index : nic->turn;
        nic->counters->packets_sent++;
        packet.source = member_of(nic)->address;
        packet.traffic_class = (uint8_t)(nic->rank->group->traffic.traffic_class & ~(uint32_t)ROCE_ECN_MARKED);
        return roce_write(frame, member_of(nic)->mac, member_of(nic)->gateway_mac, &packet);
    }
    return 0;
}

uint64_t nic_deadline(const sim_nic *nic)
{
    uint64_t deadline = nic->polled == nic->completed ? rank_next_work(nic->rank) : 0;
    for (const nic_pair *pair = nic->pairs; pair < nic->pairs + nic->pair_count; pair++)
        if (!pair->is_closed)
            deadline = smaller(deadline, pair->hardware.ready_at ? pair->hardware.ready_at : pair->hardware.deadline);
    return deadline;
}
