/* The receiving half of a connection: in-order delivery, ACKs and NAKs. */
#include "softrc_state.h"

#include "bytes.h"

#define NOT_READY_TIMER 7 /* 0.12 ms */

#define DEFERRED_SHARE 8 /* Of the window. */

uint64_t softrc_reply_deadline(const softrc_queue *queue)
{
    uint64_t timeout = queue->requester.deadline;
    if (!queue->responder.deferred || queue->broken)
        return EPIC_NEVER;
    return timeout == EPIC_NEVER ? 0 : timeout - smaller(timeout, queue->ack_margin_ns + queue->requester.stretch);
}

/* How many of the latest packets an ACK must leave out. */
static uint32_t held_back(const softrc_queue *queue)
{
    uint32_t room = (uint32_t)(queue->responder.posted - queue->responder.filled);
    return room < queue->spec.reserve ? queue->spec.reserve - room : 0;
}

bool softrc_next_reply(softrc_queue *queue, roce_packet *packet, uint64_t now)
{
    softrc_responder *responder = &queue->responder;
    if (!responder->reply && now >= softrc_reply_deadline(queue))
        responder->reply = ROCE_ACK;
    if (!responder->reply)
        return false;
    packet->opcode = ROCE_ACKNOWLEDGE;
    packet->syndrome = responder->reply;
    uint32_t held = responder->reply == ROCE_ACK ? held_back(queue) : 0;
    packet->psn = responder->expected_psn - held - (responder->reply == ROCE_ACK);
    packet->msn = responder->msn - held;
    responder->holding_back = held;
    responder->reply = responder->deferred = 0;
    return true;
}

static softrc_buffer *next_buffer(softrc_queue *queue)
{
    softrc_responder *responder = &queue->responder;
    return responder->filled == responder->posted ? NULL : &responder->buffers[responder->filled % queue->spec.receive_depth];
}

static void deliver(softrc *rc, softrc_queue *queue, uint32_t length, uint32_t immediate)
{
    queue->responder.filled++;
    softrc_complete(rc, queue, EPIC_RECEIVED, length, immediate);
}

static bool find_write_target(const softrc *rc, const roce_packet *packet, softrc_buffer *target)
{
    *target = (softrc_buffer){NULL, 0};
    if (!packet->total_length)
        return true;
    if (packet->remote_key - 1 >= rc->region_count)
        return false;
    const softrc_region *region = &rc->regions[packet->remote_key - 1];
    uint64_t offset = packet->remote_address - (uintptr_t)region->memory;
    if (offset > region->length || packet->total_length > region->length - offset)
        return false;
    *target = (softrc_buffer){region->memory + offset, packet->total_length};
    return true;
}

/* Takes the expected packet. Returns the syndrome of the NAK that it draws, or 0. */
static uint8_t accept(softrc *rc, softrc_queue *queue, const roce_packet *packet, bool lends)
{
    softrc_responder *responder = &queue->responder;
    unsigned place = packet->opcode % ROCE_PLACES;
    bool is_write = packet->opcode >= ROCE_WRITE, consumes_buffer = !is_write || roce_has_immediate(place);
    if (roce_starts(place) == responder->in_message || (responder->in_message && is_write != responder->is_write))
        return ROCE_NAK_INVALID;
    if (consumes_buffer && !next_buffer(queue))
        return ROCE_NAK_NOT_READY | NOT_READY_TIMER;
    if (roce_starts(place)) {
        if (!is_write)
            responder->target = *next_buffer(queue);
        else if (!find_write_target(rc, packet, &responder->target))
            return ROCE_NAK_ACCESS;
        responder->is_write = is_write;
    }
    uint32_t room = responder->target.capacity - responder->offset;
    if (packet->length > room || (is_write && roce_ends(place) && packet->length != room))
        return ROCE_NAK_INVALID;
    if (packet->length && !lends)
        memcpy(responder->target.data + responder->offset, packet->payload, packet->length);
    responder->offset += packet->length;
    responder->in_message = !roce_ends(place);
    if (roce_ends(place)) {
        if (consumes_buffer)
            deliver(rc, queue, responder->offset, packet->immediate);
        responder->offset = 0;
        responder->msn++;
    }
    return 0;
}

static bool wants_ack(softrc_queue *queue, const roce_packet *packet)
{
    /* A timer that has backed off is too far away to bound the wait. */
    if (!queue->ack_margin_ns || queue->requester.backoff)
        return packet->ack_request || (queue->ack_margin_ns && queue->requester.is_probing);
    queue->responder.deferred += packet->ack_request || queue->responder.deferred;
    return queue->responder.deferred > queue->spec.connection.window / DEFERRED_SHARE;
}

bool softrc_on_request(softrc *rc, softrc_queue *queue, const roce_packet *packet, bool may_lend, uint64_t now)
{
    softrc_responder *responder = &queue->responder;
    int32_t ahead = roce_psn_distance(packet->psn, responder->expected_psn);
    if (ahead < 0) {
        if ((uint32_t)-ahead > held_back(queue))
            softrc_search_on_duplicate(rc, queue, packet->psn, now);
        /* A NAK that is still owed acknowledges as much. */
        responder->reply = responder->reply ? responder->reply : ROCE_ACK;
    } else if (ahead > 0) {
        responder->reply = responder->gap_reported ? responder->reply : ROCE_NAK_SEQUENCE;
        responder->gap_reported = true;
    } else {
        bool lends = may_lend && packet->opcode == ROCE_SEND + ROCE_ONLY + 1;
        uint8_t refusal = accept(rc, queue, packet, lends);
        responder->gap_reported = refusal;
        if (refusal) {
            responder->reply = refusal;
            if (refusal > ROCE_NAK_SEQUENCE)
                softrc_break(rc, queue, refusal);
        } else {
            responder->expected_psn++;
            responder->reply = responder->reply || wants_ack(queue, packet) ? ROCE_ACK : 0;
            return lends;
        }
    }
    return false;
}

void softrc_on_datagram(softrc *rc, softrc_queue *queue, const roce_packet *packet)
{
    softrc_buffer *buffer = next_buffer(queue);
    if (packet->opcode != ROCE_DATAGRAM || !buffer || packet->length > buffer->capacity)
        return;
    memcpy(buffer->data, packet->payload, packet->length);
    deliver(rc, queue, packet->length, 0);
}
