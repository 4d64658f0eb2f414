/* The software transport's queues, and which of them gets each frame. */
#include "softrc_state.h"

#include "bytes.h"

static uint32_t register_memory(epic_transport *self, void *memory, size_t length)
{
    softrc *rc = (softrc *)self;
    if (rc->region_count == SOFTRC_MAX_REGIONS)
        return 0;
    rc->regions[rc->region_count++] = (softrc_region){memory, length};
    return rc->region_count;
}

static bool post_send(epic_transport *self, uint32_t index, const epic_send *send)
{
    softrc_queue *queue = &((softrc *)self)->queues[index];
    softrc_requester *requester = &queue->requester;
    if (requester->posted - requester->oldest == queue->spec.send_depth)
        return false;
    softrc_request *request = &requester->requests[requester->posted++ % queue->spec.send_depth];
    memcpy(&request->send, send, sizeof *send);
    request->first_psn = requester->free_psn;
    request->packets = queue->spec.datagram || !send->length ? 1 : (uint32_t)divide_up(send->length, queue->spec.connection.mtu);
    requester->free_psn += request->packets;
    return true;
}

static bool post_receive(epic_transport *self, uint32_t index, uint8_t *data, uint32_t capacity)
{
    softrc_queue *queue = &((softrc *)self)->queues[index];
    softrc_responder *responder = &queue->responder;
    if (responder->posted - responder->filled == queue->spec.receive_depth)
        return false;
    softrc_buffer *buffer = &responder->buffers[responder->posted++ % queue->spec.receive_depth];
    buffer->data = data;
    buffer->capacity = capacity;
    if (responder->holding_back && !responder->reply)
        responder->reply = ROCE_ACK;
    return true;
}

static bool poll_completion(epic_transport *self, epic_completion *completion)
{
    softrc *rc = (softrc *)self;
    if (!rc->completion_count)
        return false;
    *completion = rc->completions[rc->first_completion];
    /* An empty queue is always the same memory, whatever passed through it. */
    rc->completions[rc->first_completion] = (epic_completion){0};
    rc->first_completion = --rc->completion_count ? (rc->first_completion + 1) % rc->completion_capacity : 0;
    return true;
}

void softrc_complete(softrc *rc, softrc_queue *queue, epic_event event, uint32_t length, uint32_t immediate)
{
    uint32_t at = (rc->first_completion + rc->completion_count++) % rc->completion_capacity;
    rc->completions[at] = (epic_completion){event, queue->index, length, immediate};
}

static void shut_down(epic_transport *self, uint32_t index)
{
    softrc_queue *queue = &((softrc *)self)->queues[index];
    queue->broken = true;
    queue->requester.deadline = EPIC_NEVER;
}

void softrc_break(softrc *rc, softrc_queue *queue, uint8_t syndrome)
{
    shut_down(&rc->transport, queue->index);
    softrc_complete(rc, queue, EPIC_BROKEN, 0, syndrome);
}

softrc *softrc_create(epic_arena *arena, const softrc_settings *settings, const epic_queue_spec *specs, uint32_t count)
{
    softrc *rc = epic_take(arena, 1, sizeof *rc);
    softrc_queue *queues = epic_take(arena, count, sizeof *queues);
    uint32_t capacity = 0;
    for (uint32_t i = 0; i < count; i++) {
        const epic_queue_spec *spec = &specs[i];
        softrc_request *requests = epic_take(arena, spec->send_depth, sizeof *requests);
        softrc_buffer *buffers = epic_take(arena, spec->receive_depth, sizeof *buffers);
        capacity += spec->send_depth + spec->receive_depth + 1;
        if (!rc)
            continue;
        softrc_queue *queue = &queues[i];
        queue->spec = *spec;
        queue->index = i;
        queue->requester.requests = requests;
        queue->requester.unacked_psn = queue->requester.next_psn = spec->first_psn;
        queue->requester.unsent_psn = queue->requester.free_psn = spec->first_psn;
        queue->requester.deadline = EPIC_NEVER;
        queue->responder.buffers = buffers;
        queue->responder.expected_psn = spec->first_psn;
    }
    epic_completion *completions = epic_take(arena, capacity, sizeof *completions);
    if (!rc)
        return NULL;
    rc->transport = (epic_transport){register_memory, post_send, post_receive, poll_completion, shut_down, softrc_seek_path};
    rc->settings = *settings;
    rc->queues = queues;
    rc->queue_count = count;
    rc->completions = completions;
    rc->completion_capacity = capacity;
    return rc;
}

epic_transport *softrc_transport(softrc *rc) { return &rc->transport; }

void softrc_set_macs(softrc *rc, uint64_t mac, uint64_t gateway_mac)
{
    rc->settings.mac = mac;
    rc->settings.gateway_mac = gateway_mac;
}

static softrc_queue *find_queue(softrc *rc, uint32_t qpn)
{
    for (uint32_t i = 0; i < rc->queue_count; i++)
        if (rc->queues[i].spec.connection.qpn == qpn)
            return &rc->queues[i];
    return NULL;
}

const uint8_t *softrc_receive_lending(softrc *rc, const uint8_t *frame, size_t length, uint64_t now, uint32_t borrower)
{
    roce_packet packet;
    roce_verdict verdict = roce_read(frame, length, &packet);
    rc->settings.counters->bad_icrcs += verdict == ROCE_BAD_ICRC;
    if (verdict != ROCE_GOOD || packet.destination != rc->settings.address)
        return NULL;
    softrc_queue *queue = find_queue(rc, packet.qpn);
    if (!queue || queue->broken || (!queue->spec.datagram && packet.source != queue->spec.connection.peer_address))
        return NULL;
    rc->settings.counters->packets_received++;
    if ((packet.traffic_class & ROCE_ECN_MARKED) == ROCE_ECN_MARKED && !queue->spec.datagram)
        softrc_on_mark(rc, queue, now);
    if (queue->spec.datagram)
        softrc_on_datagram(rc, queue, &packet);
    else if (packet.opcode == ROCE_CNP)
        softrc_on_notification(rc, queue, now);
    else if (packet.opcode == ROCE_ACKNOWLEDGE)
        softrc_on_acknowledgement(rc, queue, &packet, now);
    else if (packet.opcode < ROCE_WRITE + ROCE_PLACES && softrc_on_request(rc, queue, &packet, queue->index == borrower, now))
        return packet.payload;
    return NULL;
}

void softrc_receive(softrc *rc, const uint8_t *frame, size_t length, uint64_t now)
{
    softrc_receive_lending(rc, frame, length, now, SOFTRC_NO_QUEUE);
}

void softrc_defer_acks(softrc *rc, uint32_t queue, uint64_t margin_ns) { rc->queues[queue].ack_margin_ns = margin_ns; }

static void address_packet(const softrc *rc, softrc_queue *queue, roce_packet *packet)
{
    const epic_connection *connection = &queue->spec.connection;
    packet->traffic_class = softrc_traffic_class(rc, queue, packet->opcode);
    packet->source = rc->settings.address;
    if (!queue->spec.datagram) {
        packet->source_port = (uint16_t)connection->source_port;
        packet->destination = connection->peer_address;
        packet->qpn = connection->peer_qpn;
    }
}

/* Replies go first, as they are short and open a peer's window. Requests take turns. */
static softrc_queue *next_packet(softrc *rc, roce_packet *packet, uint64_t now)
{
    for (uint32_t i = 0; i < rc->queue_count; i++)
        if (softrc_next_notification(&rc->queues[i], packet) || softrc_next_reply(&rc->queues[i], packet, now))
            return &rc->queues[i];
    for (uint32_t i = rc->turn + 1; i <= rc->turn + rc->queue_count; i++) {
        softrc_queue *queue = &rc->queues[i < rc->queue_count ? i : i - rc->queue_count];
        if (!queue->broken && softrc_next_request(rc, queue, packet, now)) {
            rc->turn = queue->index;
            return queue;
        }
    }
    rc->turn = 0;
    return NULL;
}

size_t softrc_transmit(softrc *rc, uint8_t *frame, uint64_t now)
{
    roce_packet packet = {0};
    softrc_queue *queue = next_packet(rc, &packet, now);
    if (!queue)
        return 0;
    address_packet(rc, queue, &packet);
    rc->settings.counters->packets_sent++;
    return roce_write(frame, rc->settings.mac, rc->settings.gateway_mac, &packet);
}

uint64_t softrc_deadline(const softrc *rc)
{
    uint64_t deadline = EPIC_NEVER;
    for (uint32_t i = 0; i < rc->queue_count; i++)
        deadline = smaller(deadline, smaller(softrc_request_deadline(&rc->queues[i]), softrc_reply_deadline(&rc->queues[i])));
    return deadline;
}

bool softrc_expire(softrc *rc, uint32_t qpn)
{
    softrc_queue *queue = find_queue(rc, qpn);
    if (!queue || queue->requester.deadline == EPIC_NEVER)
        return false;
    queue->requester.deadline = 0;
    return true;
}

bool softrc_is_quiet(const softrc *rc)
{
    for (uint32_t i = 0; i < rc->queue_count; i++) {
        const softrc_queue *queue = &rc->queues[i];
        bool owes_reply = queue->responder.reply || queue->responder.deferred;
        if (!queue->broken && (owes_reply || queue->requester.oldest != queue->requester.posted))
            return false;
    }
    return true;
}
