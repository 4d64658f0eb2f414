/* A simulated NIC's reliable connections, packet by packet. It has no congestion control. */
#include "bytes.h"
#include "sim_nic_state.h"

#define TRIES 7
#define NOT_READY_TIMER 12
#define NOT_READY_NS 640000u /* It waits for the time of that code, whichever a NAK has. */

/* The first send that has not arrived whole, if the peer has every packet before this PSN. */
static uint64_t first_send_from(const nic_pair *pair, uint32_t psn)
{
    uint64_t number = pair->sends_completed;
    while (number < pair->sends_posted && psn - nic_send_at(pair, number)->first_psn >= nic_send_at(pair, number)->packets)
        number++;
    return number;
}

static void go_back(nic_hardware *hardware)
{
    hardware->next_psn = hardware->unacked_psn;
    hardware->burst = 0;
    hardware->is_pausing = false;
    hardware->deadline = EPIC_NEVER;
}

/* Returns how much of what an ACK covers the NIC believes. */
static uint32_t judge_msn(sim_nic *nic, const nic_pair *pair, uint32_t msn, uint32_t covered_psn)
{
    uint64_t arrived = first_send_from(pair, covered_psn);
    int32_t excess = roce_psn_distance(msn, (uint32_t)(arrived - pair->hardware.sent_before));
    nic->own_counters->false_msns += excess != 0;
    if (excess >= 0 || !nic->settings.completes_by_msn)
        return covered_psn;
    uint64_t missing = (uint64_t)-excess;
    return missing < arrived - pair->sends_completed ? nic_send_at(pair, arrived - missing)->first_psn : pair->hardware.unacked_psn;
}

static void on_acknowledgement(sim_nic *nic, nic_pair *pair, const roce_packet *packet)
{
    nic_hardware *hardware = &pair->hardware;
    bool is_ack = packet->syndrome < ROCE_NAK_NOT_READY;
    int32_t covered = roce_psn_distance(packet->psn + is_ack, hardware->unacked_psn);
    if (covered < 0 || (uint32_t)covered > pair->unsent_psn - hardware->unacked_psn)
        return;
    uint32_t believed = judge_msn(nic, pair, packet->msn, hardware->unacked_psn + (uint32_t)covered);
    if (believed != hardware->unacked_psn) {
        for (uint64_t end = first_send_from(pair, believed); pair->sends_completed < end;)
            nic_complete_send(nic, pair);
        hardware->unacked_psn = believed;
        hardware->timeouts = 0;
        hardware->peer_is_not_ready = false;
        hardware->deadline = nic->now + pair->timeout_ns;
        if ((int32_t)(believed - hardware->next_psn) >= 0)
            go_back(hardware);
    }
    if (is_ack || hardware->peer_is_not_ready || hardware->unacked_psn == pair->unsent_psn)
        return;
    if (packet->syndrome > ROCE_NAK_SEQUENCE) {
        pair->is_closed = true;
        nic_complete(nic, pair, EPIC_BROKEN, 0, packet->syndrome);
    } else if (packet->syndrome == ROCE_NAK_SEQUENCE) {
        go_back(hardware);
    } else {
        go_back(hardware);
        hardware->timeouts = 0;
        hardware->peer_is_not_ready = true;
        hardware->deadline = nic->now + NOT_READY_NS;
    }
}

/* Takes the expected packet. Returns the syndrome of the NAK that it draws, or 0. */
static uint8_t accept(sim_nic *nic, nic_pair *pair, const roce_packet *packet)
{
    nic_hardware *hardware = &pair->hardware;
    const nic_buffer *buffer = &pair->buffers[pair->buffers_filled % pair->spec.receive_depth];
    bool ends = roce_ends(packet->opcode), fits = ends ? packet->length <= pair->path_mtu : packet->length == pair->path_mtu;
    if (packet->opcode >= ROCE_WRITE || roce_starts(packet->opcode) != !hardware->offset || !fits)
        return ROCE_NAK_INVALID;
    if (pair->buffers_filled == pair->buffers_posted) {
        nic->own_counters->not_ready++;
        return ROCE_NAK_NOT_READY | NOT_READY_TIMER;
    }
    if (packet->length > buffer->capacity - hardware->offset)
        return ROCE_NAK_INVALID;
    memcpy(buffer->data + hardware->offset, packet->payload, packet->length);
    hardware->offset += packet->length;
    hardware->expected_psn++;
    if (ends) {
        nic_complete(nic, pair, EPIC_RECEIVED, hardware->offset, packet->immediate);
        pair->buffers_filled++;
        pair->message_psn = hardware->expected_psn;
        hardware->offset = 0;
        hardware->msn++;
    }
    return 0;
}

static void on_request(sim_nic *nic, nic_pair *pair, const roce_packet *packet)
{
    nic_hardware *hardware = &pair->hardware;
    int32_t ahead = roce_psn_distance(packet->psn, hardware->expected_psn);
    if (ahead < 0) {
        nic->own_counters->duplicates++;
        hardware->reply = hardware->reply ? hardware->reply : ROCE_ACK;
    } else if (ahead > 0) {
        hardware->reply = hardware->gap_reported ? hardware->reply : ROCE_NAK_SEQUENCE;
        hardware->gap_reported = true;
    } else {
        uint8_t refusal = accept(nic, pair, packet);
        hardware->gap_reported = refusal;
        if (refusal || hardware->reply || packet->ack_request)
            hardware->reply = refusal ? refusal : ROCE_ACK;
    }
}

void nic_on_packet(sim_nic *nic, nic_pair *pair, const roce_packet *packet)
{
    if (packet->opcode == ROCE_ACKNOWLEDGE)
        on_acknowledgement(nic, pair, packet);
    else if (packet->opcode != ROCE_CNP)
        on_request(nic, pair, packet);
}

bool nic_next_reply(nic_pair *pair, roce_packet *packet)
{
    nic_hardware *hardware = &pair->hardware;
    if (!hardware->reply)
        return false;
    packet->opcode = ROCE_ACKNOWLEDGE;
    packet->syndrome = hardware->reply;
    packet->psn = hardware->expected_psn - (hardware->reply == ROCE_ACK);
    packet->msn = hardware->msn;
    hardware->reply = 0;
    return true;
}

static void on_deadline(sim_nic *nic, nic_pair *pair)
{
    nic_hardware *hardware = &pair->hardware;
    go_back(hardware);
    if (hardware->peer_is_not_ready) {
        hardware->peer_is_not_ready = false;
        return;
    }
    nic->counters->timeouts++;
    if (++hardware->timeouts == TRIES)
        nic_on_giving_up(nic, pair);
}

bool nic_next_request(sim_nic *nic, nic_pair *pair, roce_packet *packet)
{
    nic_hardware *hardware = &pair->hardware;
    if (nic->now >= hardware->deadline)
        on_deadline(nic, pair);
    if (hardware->ready_at || hardware->is_pausing || hardware->peer_is_not_ready || hardware->next_psn == pair->free_psn)
        return false;
    const nic_send *request = nic_send_at(pair, first_send_from(pair, hardware->next_psn));
    uint32_t index = hardware->next_psn - request->first_psn, offset = index * pair->path_mtu;
    packet->psn = hardware->next_psn++;
    if (packet->psn == pair->unsent_psn)
        pair->unsent_psn++;
    else
        nic->counters->retransmissions++;
    if (index + 1 < request->packets)
        packet->opcode = index ? ROCE_MIDDLE : ROCE_FIRST;
    else
        packet->opcode = (index ? ROCE_LAST : ROCE_ONLY) + request->send.has_immediate;
    packet->immediate = request->send.immediate;
    packet->payload = request->send.data + offset;
    packet->length = (uint32_t)smaller(request->send.length - offset, pair->path_mtu);
    hardware->is_pausing = ++hardware->burst == nic->settings.pauses_after;
    packet->ack_request = hardware->is_pausing || hardware->next_psn == pair->free_psn;
    if (hardware->deadline == EPIC_NEVER)
        hardware->deadline = nic->now + pair->timeout_ns;
    return true;
}
