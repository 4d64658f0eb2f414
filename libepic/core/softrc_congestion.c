/* What the software transport does with ECN marks and congestion notification packets. */
#include "softrc_state.h"

#define CNP_DSCP 48 /* Where switches are usually set to give strict priority. */

/* A step crosses each link both ways, so a tree is cut twice as often. And its first marks are often its own doing:
 * ranks that share a link send their windows at once, but then no more than it carries. */
static const dcqcn_temper plain = {1, 1}, on_a_tree = {.depth = 0.35, .first_alpha = 0.25};

static bool is_enabled(const softrc *rc) { return rc->settings.traffic_class & ROCE_ECN_CAPABLE && rc->settings.link_rate; }

static void slow_down(softrc *rc, softrc_queue *queue, dcqcn_temper temper, uint64_t now)
{
    if (is_enabled(rc))
        rc->settings.counters->rate_cuts += dcqcn_on_congestion(&queue->congestion.pace, temper, rc->settings.link_rate, now);
}

void softrc_on_notification(softrc *rc, softrc_queue *queue, uint64_t now) { slow_down(rc, queue, plain, now); }

void softrc_on_mark(softrc *rc, softrc_queue *queue, uint64_t now)
{
    softrc_congestion *congestion = &queue->congestion;
    rc->settings.counters->marks++;
    if (rc->settings.keeps_marks) {
        congestion->holds_mark = true;
    } else if (queue->spec.connection.peer_qpn & WIRE_SWITCH_QPN_BIT) {
        /* A switch has no rate of its own to cut. In lock step, a rank that slows down slows the whole tree. */
        slow_down(rc, queue, on_a_tree, now);
    } else if (is_enabled(rc) && now >= congestion->next_notification) {
        congestion->owes_notification = true;
        congestion->next_notification = now + dcqcn_period_ns(rc->settings.link_rate);
    }
}

bool softrc_next_notification(softrc_queue *queue, roce_packet *packet)
{
    if (!queue->congestion.owes_notification)
        return false;
    queue->congestion.owes_notification = false;
    packet->opcode = ROCE_CNP;
    return true;
}

uint8_t softrc_traffic_class(const softrc *rc, softrc_queue *queue, uint8_t opcode)
{
    uint8_t chosen = rc->settings.traffic_class;
    if (opcode == ROCE_CNP)
        return CNP_DSCP << 2;
    if (opcode == ROCE_ACKNOWLEDGE || opcode == ROCE_DATAGRAM)
        return chosen & (uint8_t)~ROCE_ECN_MARKED; /* Nothing would slow them down. */
    bool is_marked = queue->congestion.sends_mark;
    queue->congestion.sends_mark = false;
    return is_marked ? chosen | ROCE_ECN_MARKED : chosen;
}

void softrc_pass_mark(softrc *rc, uint32_t from, uint32_t first, uint32_t end)
{
    for (uint32_t to = first; rc->queues[from].congestion.holds_mark && to < end; to++)
        rc->queues[to].congestion.sends_mark = true;
    rc->queues[from].congestion.holds_mark = false;
}
