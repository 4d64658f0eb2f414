#include "sim.h"

#include <stdlib.h>

#include "bytes.h"
#include "capture.h"
#include "vlan.h"

#define ETHERNET_HEADER 14
#define SHORTEST_FRAME 60
#define FRAMING_BYTES 24 /* Frame check, preamble and gap. */
#define FRAMES_OVERTAKING 4

sim *sim_create(const sim_settings *settings, uint32_t nodes, const char *capture_path)
{
    sim *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->settings = *settings;
    if (!(self->nodes = calloc(nodes, sizeof *self->nodes)) ||
        (capture_path && !(self->capture = fopen(capture_path, "abe")))) {
        sim_destroy(self);
        return NULL;
    }
    for (self->node_count = 0; self->node_count < nodes; self->node_count++)
        self->nodes[self->node_count].wake_at = EPIC_NEVER;
    return self;
}

void sim_destroy(sim *self)
{
    for (uint32_t i = 0; i < self->node_count; i++) {
        sim_host_free(&self->nodes[i]);
        events_free(&self->nodes[i].cpu.arrived);
        processor_destroy(self->nodes[i].processor);
        for (uint32_t port = 0; port < self->nodes[i].port_count; port++)
            sim_queue_free(&self->nodes[i].ports[port]);
        free(self->nodes[i].ports);
    }
    if (self->capture)
        fclose(self->capture);
    sim_sockets_free(self);
    events_free(&self->events);
    free(self->nodes);
    free(self);
}

void sim_clear_switch(p4_switch *sw)
{
    memset(sw->registers, 0, sw->register_bytes);
    if (sw->written_ps)
        memset(sw->written_ps, 0, (sw->register_bytes / P4_STAMPED_BYTES + 1) * sizeof *sw->written_ps);
    for (uint32_t port = 0; port < P4_PORTS; port++)
        sw->device_ports[port].busy_until_ps = 0;
}

bool sim_connect(sim *self, const sim_link *link)
{
    sim_node *node = &self->nodes[link->node];
    if (link->port >= node->port_count) {
        sim_channel *ports = realloc(node->ports, (link->port + 1) * sizeof *ports);
        if (!ports)
            return false;
        memset(ports + node->port_count, 0, (link->port + 1 - node->port_count) * sizeof *ports);
        node->ports = ports;
        node->port_count = link->port + 1;
    }
    double ps_per_byte = 8e12 / link->rate;
    uint64_t delay = (uint64_t)(link->delay * 1e12 + 0.5);
    uint64_t hold = delay + (uint64_t)(FRAMES_OVERTAKING * ROCE_MAX_FRAME * ps_per_byte);
    lab_faults faults = link->internal ? (lab_faults){0} : self->settings.faults;
    faulty_link faulty = faulty_link_to(link->peer, link->peer_port, &faults, link->loss, hold);
    node->ports[link->port] = (sim_channel){.link = faulty, .ps_per_byte = ps_per_byte, .delay_ps = delay, .mtu = link->mtu,
                                            .vlan = link->vlan, .internal = link->internal};
    return true;
}

void sim_capture(sim *self, const uint8_t *frame, size_t length)
{
    if (self->capture)
        capture_frame(self->capture, self->now / PS_PER_NS, frame, length);
}

/* Returns whether the link can carry it. */
static bool enter_link(sim *self, const sim_channel *channel, const uint8_t *frame, size_t length)
{
    if (!channel->internal)
        sim_capture(self, frame, length);
    return length <= channel->mtu + ETHERNET_HEADER + (vlan_is_tagged(frame, length) ? VLAN_TAG_BYTES : 0);
}

void sim_send(sim *self, sim_channel *channel, uint64_t ready, const uint8_t *frame, size_t length)
{
    uint8_t tagged[ROCE_MAX_FRAME + VLAN_TAG_BYTES];
    if (channel->vlan) {
        if (length < ETHERNET_HEADER || length > ROCE_MAX_FRAME)
            return;
        length = vlan_tag(tagged, frame, length, channel->vlan);
        frame = tagged;
    }
    double duration = (double)(larger(length, SHORTEST_FRAME) + FRAMING_BYTES) * channel->ps_per_byte;
    channel->free_at = larger(ready, channel->free_at) + (uint64_t)(duration + 0.5);
    channel->frames_entered++;
    if (enter_link(self, channel, frame, length))
        faulty_link_carry(&channel->link, &self->events, channel->free_at + channel->delay_ps, frame, length);
}

typedef struct {
    sim *sim;
    sim_node *node;
    uint32_t ingress;
} passage;

static bool is_connected(const sim_node *node, uint32_t port) { return port < node->port_count && node->ports[port].ps_per_byte; }

/* Whether a process takes what this link carries, just as it is. */
static bool leads_to_process(const sim *self, const sim_channel *channel)
{
    const sim_node *peer = &self->nodes[channel->link.node];
    return !peer->sw && !peer->processor && !peer->ports[channel->link.port].vlan;
}

static void leave_switch(void *context, uint32_t port, const uint8_t *frame, size_t length)
{
    const passage *through = context;
    if (!is_connected(through->node, port))
        return;
    sim *self = through->sim;
    const sim_channel *channel = &through->node->ports[port];
    if (!sim_is_direct(self, channel))
        sim_queue_add(self, through->node, through->ingress, port, frame, length);
    else if (!enter_link(self, channel, frame, length))
        return;
    else if (leads_to_process(self, channel))
        sim_sockets_deliver(self, channel->link.node, frame, length);
    else /* It waits its turn, since it may come back to this switch, which has not finished with the last one. */
        events_add(&self->events, self->now, channel->link.node, channel->link.port, frame, length);
}

static uint8_t *room_at_port(void *context, uint32_t port, size_t length)
{
    const passage *through = context;
    if (!is_connected(through->node, port))
        return NULL;
    const sim_channel *channel = &through->node->ports[port];
    bool is_taken_as_it_is = sim_is_direct(through->sim, channel) && leads_to_process(through->sim, channel);
    return is_taken_as_it_is ? sim_sockets_room(through->sim, channel->link.node, length) : NULL;
}

static uint64_t queued_bytes(void *context, uint32_t port)
{
    const passage *through = context;
    return is_connected(through->node, port) ? sim_queue_bytes(through->sim, through->node, port) : 0;
}

void sim_add_switch(sim *self, uint32_t node, p4_switch *sw, bool program_marks)
{
    self->nodes[node].sw = sw;
    self->nodes[node].program_marks = program_marks;
    sw->queued_bytes = queued_bytes;
    sw->room_at_port = room_at_port;
}

void sim_wake(sim *self, uint32_t index, uint64_t time)
{
    sim_node *node = &self->nodes[index];
    if (time < node->wake_at) {
        node->wake_at = larger(time, self->now);
        events_add(&self->events, node->wake_at, index, 0, NULL, 0);
    }
}

static void enter_switch(sim *self, sim_node *node, uint32_t port, const uint8_t *frame, size_t length)
{
    node->ports[port].frames_received++;
    if (node->processor_node && !node->ports[port].internal)
        sim_processor_note_traffic(self, node->processor_node);
    node->sw->process(node->sw, port, frame, length, self->now / PS_PER_NS, leave_switch, &(passage){self, node, port});
}

void sim_send_from_process(sim *self, uint32_t node, const uint8_t *frame, size_t length)
{
    sim_channel *channel = &self->nodes[node].ports[HOST_PORT];
    sim_node *peer = &self->nodes[channel->link.node];
    if (!peer->sw || !sim_is_direct(self, channel))
        sim_send(self, channel, self->now, frame, length);
    else if (enter_link(self, channel, frame, length))
        enter_switch(self, peer, channel->link.port, frame, length);
}

static void dispatch(sim *self, lab_event *event)
{
    sim_node *node = &self->nodes[event->node];
    if (node->sw && !event->frame) {
        sim_queue_wake(self, node, event->port);
        return;
    }
    if (self->settings.pause_bytes && event->frame && sim_queue_obey_pause(self, event))
        return;
    if (!event->frame) {
        if (event->time != node->wake_at)
            return; /* An earlier wake-up took its place. */
        node->wake_at = EPIC_NEVER;
    }
    uint32_t vlan = event->frame && !node->sw ? node->ports[event->port].vlan : 0;
    if (vlan && !(event->length = (uint16_t)vlan_untag(event->frame, event->frame, event->length, vlan)))
        return;
    if (node->sw)
        enter_switch(self, node, event->port, event->frame, event->length);
    else if (node->on_event)
        node->on_event(self, event, node->context);
    else if (node->processor)
        sim_cpu_on_event(self, event, sim_processor_on_event);
    else if (self->sockets)
        sim_sockets_deliver(self, event->node, event->frame, event->length);
    else
        sim_cpu_on_event(self, event, sim_host_on_event);
}

static void run_event(sim *self)
{
    lab_event event = events_pop(&self->events);
    self->now = event.time;
    dispatch(self, &event);
    free(event.frame);
}

void sim_run_until(sim *self, uint64_t time)
{
    while (events_next_time(&self->events) <= time)
        run_event(self);
}

sim_state sim_run(sim *self, uint64_t events)
{
    for (; events && self->unfinished && self->events.count && !self->events.out_of_memory; events--)
        run_event(self);
    if (self->events.out_of_memory)
        return SIM_OUT_OF_MEMORY;
    if (self->capture && (fflush(self->capture) || ferror(self->capture)))
        return SIM_CANNOT_CAPTURE;
    return self->unfinished ? SIM_RUNNING : SIM_FINISHED;
}
