/* What a switch does with frames that wait for a port: dropping, ECN marking and priority flow control. */
#include <stdlib.h>

#include "bytes.h"
#include "sim.h"
#include "vlan.h"

#define ETHERTYPE_OFFSET 12
#define MAC_CONTROL 0x8808
#define PAUSE_FRAME_BYTES 60
#define PRIORITIES 8
#define PAUSE_TIMES_OFFSET 18
#define WATCHDOG_PS 100000000000u
#define WATCHDOG_BIT 0x8000u /* In the port of a switch's wake-up. */

struct waiting_frame {
    waiting_frame *next;
    uint64_t ready;
    uint32_t ingress, length;
    uint8_t bytes[];
};

/* As RED does: never below the first threshold, always above the second, and ever likelier in between. */
static bool is_congested(const sim_marking *marking, sim_channel *channel, uint64_t waiting)
{
    if (!marking->chance || channel->internal || waiting <= marking->from_bytes)
        return false;
    if (waiting >= marking->to_bytes)
        return true;
    double depth = (double)(waiting - marking->from_bytes) / (double)(marking->to_bytes - marking->from_bytes);
    /* Multiples of the golden ratio fall evenly, and leave the link's own random numbers to its faults. */
    channel->marking_phase += 0x9E3779B97F4A7C15u;
    return (double)(channel->marking_phase >> 11) * 0x1p-53 < depth * marking->chance;
}

/* IEEE 802.1Qbb, for all priorities at once. It overtakes every queue, and holds until it is withdrawn. */
static void send_pause(sim *self, sim_channel *channel, bool pauses)
{
    uint8_t frame[PAUSE_FRAME_BYTES] = {0x01, 0x80, 0xC2, 0, 0, 0x01, 0x02, 0, 0, 0, 0, 0, 0x88, 0x08, 0x01, 0x01, 0, 0xFF};
    memset(frame + PAUSE_TIMES_OFFSET, pauses ? 0xFF : 0, 2 * PRIORITIES);
    channel->has_paused_peer = pauses;
    self->queues.pauses += pauses;
    sim_capture(self, frame, sizeof frame);
    events_add(&self->events, self->now + channel->delay_ps, channel->link.node, channel->link.port, frame, sizeof frame);
}

static void charge_ingress(sim *self, sim_node *node, uint32_t port, int64_t bytes)
{
    sim_channel *channel = &node->ports[port];
    channel->admitted_bytes += (uint64_t)bytes;
    uint64_t limit = channel->has_paused_peer ? self->settings.pause_bytes / 2 : self->settings.pause_bytes;
    if (!channel->internal && (channel->admitted_bytes > limit) != channel->has_paused_peer)
        send_pause(self, channel, !channel->has_paused_peer);
}

static void schedule_departure(sim *self, sim_node *node, uint32_t port)
{
    sim_channel *channel = &node->ports[port];
    if (!channel->first_waiting || channel->is_paused || channel->is_scheduled)
        return;
    channel->is_scheduled = true;
    uint64_t time = larger(self->now, larger(channel->free_at, channel->first_waiting->ready));
    events_add(&self->events, time, (uint32_t)(node - self->nodes), port, NULL, 0);
}

static void release_first(sim *self, sim_node *node, sim_channel *channel)
{
    waiting_frame *frame = channel->first_waiting;
    channel->first_waiting = frame->next;
    channel->waiting_bytes -= frame->length;
    charge_ingress(self, node, frame->ingress, -(int64_t)frame->length);
    free(frame);
}

static void arm_watchdog(sim *self, sim_node *node, uint32_t port)
{
    node->ports[port].watchdog_at = self->now + WATCHDOG_PS;
    events_add(&self->events, node->ports[port].watchdog_at, (uint32_t)(node - self->nodes), port | WATCHDOG_BIT, NULL, 0);
}

/* Aggregation sends traffic back the way it came, so switches can pause each other in a cycle, even in a tree. */
static void break_deadlock(sim *self, sim_node *node, uint32_t port)
{
    sim_channel *channel = &node->ports[port];
    if (!channel->is_paused || channel->watchdog_at != self->now)
        return;
    for (; channel->first_waiting; self->queues.overflows++, channel->frames_dropped++)
        release_first(self, node, channel);
    arm_watchdog(self, node, port);
}

void sim_queue_wake(sim *self, sim_node *node, uint32_t port)
{
    if (port & WATCHDOG_BIT) {
        break_deadlock(self, node, port & ~WATCHDOG_BIT);
        return;
    }
    sim_channel *channel = &node->ports[port];
    channel->is_scheduled = false;
    if (channel->is_paused || !channel->first_waiting)
        return;
    sim_send(self, channel, self->now, channel->first_waiting->bytes, channel->first_waiting->length);
    release_first(self, node, channel);
    schedule_departure(self, node, port);
}

static void hold(sim *self, sim_node *node, uint32_t ingress, uint32_t port, uint64_t ready, const uint8_t *bytes, size_t length)
{
    sim_channel *channel = &node->ports[port];
    waiting_frame *frame = malloc(sizeof *frame + length);
    if (!frame) {
        self->events.out_of_memory = true;
        return;
    }
    *frame = (waiting_frame){NULL, ready, ingress, (uint32_t)length};
    memcpy(frame->bytes, bytes, length);
    if (channel->first_waiting)
        channel->last_waiting->next = frame;
    else
        channel->first_waiting = frame;
    channel->last_waiting = frame;
    channel->waiting_bytes += length;
    charge_ingress(self, node, ingress, (int64_t)length);
    schedule_departure(self, node, port);
}

static uint64_t ready_time(const sim *self, const sim_node *node)
{
    return self->now + self->settings.switch_latency_ps + node->sw->delay_ps;
}

/* Without flow control a queue need not be stored: how long the link stays busy says how many bytes are waiting. */
uint64_t sim_queue_bytes(const sim *self, const sim_node *node, uint32_t port)
{
    const sim_channel *channel = &node->ports[port];
    uint64_t ready = ready_time(self, node);
    if (self->settings.pause_bytes)
        return channel->waiting_bytes;
    return channel->free_at > ready ? (uint64_t)((double)(channel->free_at - ready) / channel->ps_per_byte) : 0;
}

void sim_queue_add(sim *self, sim_node *node, uint32_t ingress, uint32_t port, const uint8_t *frame, size_t length)
{
    sim_channel *channel = &node->ports[port];
    uint64_t ready = ready_time(self, node), waiting = sim_queue_bytes(self, node, port);
    /* With flow control, memory is budgeted by the port that a frame came in on. */
    if ((self->settings.pause_bytes ? node->ports[ingress].admitted_bytes : waiting) > self->settings.buffer_bytes) {
        self->queues.overflows++;
        channel->frames_dropped++;
        return;
    }
    self->queues.longest_bytes = larger(self->queues.longest_bytes, waiting + length);
    uint8_t marked[ROCE_MAX_FRAME + VLAN_TAG_BYTES];
    if (!node->program_marks && length <= sizeof marked && is_congested(&self->settings.marking, channel, waiting)) {
        frame = memcpy(marked, frame, length);
        self->queues.marks += roce_mark(marked, length);
    }
    if (self->settings.pause_bytes)
        hold(self, node, ingress, port, ready, frame, length);
    else
        sim_send(self, channel, ready, frame, length);
}

bool sim_queue_obey_pause(sim *self, const lab_event *event)
{
    if (event->length != PAUSE_FRAME_BYTES || load_be16(event->frame + ETHERTYPE_OFFSET) != MAC_CONTROL)
        return false;
    sim_node *node = &self->nodes[event->node];
    sim_channel *channel = &node->ports[event->port];
    channel->is_paused = event->frame[PAUSE_TIMES_OFFSET];
    if (node->sw && channel->is_paused) {
        arm_watchdog(self, node, event->port);
    } else if (node->sw) {
        schedule_departure(self, node, event->port);
    } else if (channel->is_paused) {
        /* To a host, a paused link is one that stays busy. */
        channel->free_before_pause = channel->free_at;
        channel->free_at = EPIC_NEVER;
    } else {
        channel->free_at = channel->free_before_pause;
        sim_wake(self, event->node, channel->free_at);
    }
    return true;
}

void sim_queue_free(sim_channel *channel)
{
    for (waiting_frame *frame; (frame = channel->first_waiting); free(frame))
        channel->first_waiting = frame->next;
}
