/* The sending half of a connection: segmentation, the window and go-back-N.
 *
 * Unlike a NIC it never runs out of retries. A contribution is not acknowledged until the last rank
 * arrives, which may take minutes; the collective's own timeout decides when to give up. */
#include "softrc_state.h"

#include "bytes.h"

#define MAX_BACKOFF 14
#define MAX_RETRANSMIT_NS 1000000000u
#define RETRIES_BEFORE_BACKOFF 3 /* Loss is likelier than an absent peer at first. */
#define LONGEST_MEASURED_NS 500000000u
#define PROMPT_SHARE 8 /* Of the shortest timeout. A probe that is answered so soon has most likely mended a loss. */

static softrc_request *request_at(softrc_queue *queue, uint64_t number)
{
    return &queue->requester.requests[number % queue->spec.send_depth];
}

/* Up to a quarter less, by a share of the connection's own. Ranks in lock step would otherwise retry in step for ever,
 * and a full buffer would drop the same one's packets each time. */
static uint64_t staggered(const softrc *rc, const softrc_queue *queue, uint64_t interval)
{
    uint32_t hash = rc->settings.address * 0x9E3779B1u + queue->spec.connection.qpn * 0x85EBCA6Bu;
    return interval - interval / 4096 * (hash >> 22);
}

/* The compiler reckoned with the link's whole rate and with empty queues. After congestion, neither holds. */
static uint64_t planned_timeout(const softrc *rc, const softrc_queue *queue)
{
    uint64_t planned = queue->spec.connection.retransmit_ns;
    const dcqcn *pace = &queue->congestion.pace;
    if (pace->rate == 0)
        return planned;
    return (uint64_t)((double)planned / pace->rate + 2 * pace->alpha * (double)dcqcn_period_ns(rc->settings.link_rate));
}

uint64_t softrc_base_timeout(const softrc *rc, const softrc_queue *queue)
{
    return larger(planned_timeout(rc, queue), rc->settings.min_retransmit_ns);
}

static void arm_timer(const softrc *rc, softrc_queue *queue, uint64_t now)
{
    softrc_requester *requester = &queue->requester;
    uint64_t shortest = softrc_base_timeout(rc, queue);
    uint64_t base = larger(shortest, smaller(round_trips_timeout(&requester->trips), LONGEST_MEASURED_NS));
    requester->stretch = base - shortest;
    bool backs_off = requester->backoff > RETRIES_BEFORE_BACKOFF && !softrc_is_trying_paths(queue);
    uint32_t doublings = backs_off ? requester->backoff - RETRIES_BEFORE_BACKOFF : 0;
    bool waiting = requester->unacked_psn != requester->next_psn;
    uint64_t backed_off = staggered(rc, queue, smaller(base << doublings, MAX_RETRANSMIT_NS));
    requester->deadline = waiting ? now + larger(base, backed_off) : EPIC_NEVER;
}

static void go_back(softrc_requester *requester)
{
    requester->sending = requester->oldest;
    requester->next_psn = requester->unacked_psn;
    requester->deadline = EPIC_NEVER;
}

/* Retires every packet before `psn`. */
static void acknowledge(softrc *rc, softrc_queue *queue, uint32_t psn)
{
    softrc_requester *requester = &queue->requester;
    requester->unacked_psn = psn;
    for (; requester->oldest != requester->posted; requester->oldest++) {
        softrc_request *request = request_at(queue, requester->oldest);
        if (psn - request->first_psn < request->packets)
            break;
        softrc_complete(rc, queue, EPIC_SENT, request->send.length, request->send.immediate);
        memset(request, 0, sizeof *request);
    }
    if ((int32_t)(psn - requester->next_psn) > 0)
        go_back(requester);
}

static void describe_segment(const softrc_queue *queue, const softrc_request *request, roce_packet *packet)
{
    const epic_send *send = &request->send;
    uint32_t mtu = queue->spec.connection.mtu, index = packet->psn - request->first_psn;
    bool last = index + 1 == request->packets;
    unsigned place = last ? (index ? ROCE_LAST : ROCE_ONLY) + send->has_immediate : index ? ROCE_MIDDLE : ROCE_FIRST;
    packet->opcode = (uint8_t)((send->is_write ? ROCE_WRITE : ROCE_SEND) + place);
    /* When there is no more to send, and often enough that the window stays open. */
    packet->ack_request = queue->requester.sending == queue->requester.posted || queue->requester.is_probing ||
                          packet->psn % divide_up(queue->spec.connection.window, 4) == 0;
    packet->immediate = send->immediate;
    packet->remote_address = send->remote_address;
    packet->remote_key = send->remote_key;
    packet->total_length = send->length;
    packet->payload = index ? send->data + (size_t)index * mtu : send->data;
    packet->length = last ? send->length - index * mtu : mtu;
}

static void describe_datagram(const softrc_queue *queue, const epic_send *send, roce_packet *packet)
{
    packet->opcode = ROCE_DATAGRAM;
    packet->destination = (uint32_t)send->remote_address;
    packet->qpn = send->remote_qpn;
    packet->source_port = (uint16_t)transport_source_port(queue->spec.connection.source_port, send->path);
    packet->source_qpn = queue->spec.connection.qpn;
    packet->payload = send->data;
    packet->length = send->length;
}

static bool has_packet(const softrc_queue *queue)
{
    const softrc_requester *requester = &queue->requester;
    uint32_t window = requester->is_probing ? 1 : queue->spec.connection.window;
    return !requester->paused && requester->sending != requester->posted &&
           (queue->spec.datagram || requester->next_psn - requester->unacked_psn < window);
}

uint64_t softrc_request_deadline(const softrc_queue *queue)
{
    bool is_paced = dcqcn_is_limiting(&queue->congestion.pace) && !queue->broken && has_packet(queue);
    return smaller(queue->requester.deadline, is_paced ? queue->congestion.pace.next_send : EPIC_NEVER);
}

/* A translated switch acknowledges by reflecting this end's own ACKs. If those were lost, the oldest packet's slot may have
 * been recycled, and no probe of it would ever be answered. So the latest ACK is repeated too. */
static void start_probing(softrc_queue *queue, uint64_t now)
{
    queue->requester.is_probing = true;
    queue->requester.probed_at = now;
    bool has_its_result = queue->spec.is_tree_edge && (int32_t)(queue->responder.expected_psn - queue->requester.unacked_psn) > 0;
    if (has_its_result && !queue->responder.reply)
        queue->responder.reply = ROCE_ACK;
}

bool softrc_next_request(softrc *rc, softrc_queue *queue, roce_packet *packet, uint64_t now)
{
    softrc_requester *requester = &queue->requester;
    if (now >= requester->deadline) {
        if (!requester->paused) {
            rc->settings.counters->timeouts++;
            requester->backoff += requester->backoff < MAX_BACKOFF;
            softrc_search_on_timeout(queue);
            if (rc->settings.min_retransmit_ns)
                start_probing(queue, now);
        }
        requester->paused = false;
        go_back(requester);
    }
    if (!has_packet(queue) || (dcqcn_is_limiting(&queue->congestion.pace) && now < queue->congestion.pace.next_send))
        return false;

    const softrc_request *request = request_at(queue, requester->sending);
    packet->psn = requester->next_psn++;
    if (packet->psn != requester->unsent_psn) {
        rc->settings.counters->retransmissions++;
    } else {
        requester->unsent_psn++;
        if (rc->settings.min_retransmit_ns && !queue->spec.datagram)
            round_trips_on_first_send(&requester->trips, packet->psn, now);
    }
    if (requester->next_psn - request->first_psn == request->packets)
        requester->sending++;
    if (queue->spec.datagram) {
        describe_datagram(queue, &request->send, packet);
        acknowledge(rc, queue, requester->next_psn);
    } else {
        describe_segment(queue, request, packet);
        dcqcn_on_send(&queue->congestion.pace, rc->settings.link_rate, packet->length, now);
        if (requester->deadline == EPIC_NEVER)
            arm_timer(rc, queue, now);
    }
    return true;
}

/* The delays that InfiniBand assigns to a not-ready NAK's timer codes: from 10 us, with 0 the longest. */
static uint64_t not_ready_delay(unsigned code)
{
    if (code == 1)
        return 10000;
    code = code ? code : 32;
    return (uint64_t)(code % 2 ? 15000 : 10000) << code / 2;
}

/* Goes on after the last packet that has ever been sent. */
static void skip_resends(softrc_queue *queue)
{
    softrc_requester *requester = &queue->requester;
    requester->next_psn = requester->unsent_psn;
    for (; requester->sending != requester->posted; requester->sending++) {
        const softrc_request *request = request_at(queue, requester->sending);
        if (requester->next_psn - request->first_psn < request->packets)
            break;
    }
}

/* An ACK has retired so many packets, or a NAK has come. Returns whether the rest is only late, and needs no resending. */
static bool judge_delay(const softrc *rc, softrc_requester *requester, int32_t retired, bool positive, uint64_t now)
{
    bool is_prompt = requester->is_probing && now - requester->probed_at < rc->settings.min_retransmit_ns / PROMPT_SHARE;
    /* An ACK of the probe alone may be the first of many. That gets the benefit of the doubt, but not twice running. */
    bool is_late = requester->is_probing && positive && (retired > 1 || !(is_prompt || requester->is_in_doubt));
    requester->is_in_doubt = is_late && retired == 1;
    if (!positive || (is_prompt && !is_late))
        round_trips_on_loss(&requester->trips);
    else
        round_trips_on_ack(&requester->trips, requester->unacked_psn + (uint32_t)retired, now, LONGEST_MEASURED_NS);
    requester->is_probing = false;
    requester->probed_at = 0;
    return is_late;
}

void softrc_on_acknowledgement(softrc *rc, softrc_queue *queue, const roce_packet *packet, uint64_t now)
{
    softrc_requester *requester = &queue->requester;
    bool positive = packet->syndrome < ROCE_NAK_NOT_READY;
    softrc_search_on_answer(queue);
    /* An ACK names the last good packet; a NAK names the first bad one. */
    int32_t retired = roce_psn_distance(packet->psn + positive, requester->unacked_psn);
    if (retired < 0 || (uint32_t)retired > requester->unsent_psn - requester->unacked_psn)
        return;
    bool is_late = (retired || !positive) && judge_delay(rc, requester, retired, positive, now);
    if (retired) {
        acknowledge(rc, queue, requester->unacked_psn + (uint32_t)retired);
        if (is_late)
            skip_resends(queue);
        requester->backoff = 0;
        requester->paused = false;
        arm_timer(rc, queue, now);
    }
    if (positive || requester->unacked_psn == requester->unsent_psn)
        return;
    if (packet->syndrome == ROCE_NAK_SEQUENCE) {
        if (!requester->paused)
            go_back(requester);
    } else if ((packet->syndrome & 0xE0) == ROCE_NAK_NOT_READY) {
        go_back(requester);
        requester->paused = true;
        requester->deadline = now + not_ready_delay(packet->syndrome & 0x1F);
    } else {
        softrc_break(rc, queue, packet->syndrome);
    }
}
