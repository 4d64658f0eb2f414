/* Simulated hosts that send one-way flows. Each flow has the runtime's own transport and stream at both ends. */
#include <stdlib.h>

#include "bytes.h"
#include "flows.h"

#define MOST_FLOWS ((1u << 23) / WIRE_MAX_PATHS)
#define SPARE_NOTES 4

typedef struct early_frame {
    struct early_frame *next;
    uint32_t psn, length;
    uint8_t bytes[];
} early_frame;

typedef struct flow_end {
    struct flow_end *next; /* On its host. */
    uint64_t due_ns;       /* It has nothing to transmit before then. */
    flow *flow;
    bool sends;
    softrc *rc;
    early_frame *early; /* By PSN. */
    uint32_t next_psn;
    epic_stream *stream; /* At the start of its memory. Null unless the flow is running. */
} flow_end;

typedef struct flow_host {
    flow_end *ends[2]; /* Those that receive go first, as they only send ACKs. */
} flow_host;

typedef struct flows {
    sim *sim;
    flow_settings settings;
    flow *all;
    flow_end (*ends)[2]; /* By flow, and by whether the end sends. */
    flow_host *hosts;
    uint8_t *send_buffers, *receive_buffers, *path_buffers;
    epic_counters counters;
    uint64_t wrong;
} flows;

/* Nobody looks at a payload, and a note is read as it arrives. So all ends share their buffers, which are megabytes each
 * and would otherwise take most of a run to map. */
static void share_buffers(flows *self, epic_stream *stream)
{
    epic_flowcells *cells = stream->flowcells;
    stream->channel.payload = self->settings.mtu;
    stream->channel.send_buffers = self->send_buffers;
    stream->channel.receive_buffers = self->receive_buffers;
    if (!cells)
        return;
    cells->mtu = self->settings.mtu;
    cells->path_buffers = 1;
    for (uint32_t path = 0; path < cells->setting.paths; path++)
        cells->paths[path].receive_buffers = self->path_buffers;
}

static void lay_out(flows *self, epic_arena *arena, flow_end *end)
{
    const flow *which = end->flow;
    bool sends = end->sends;
    const flow_settings *chosen = &self->settings;
    uint32_t qpn = (uint32_t)(which - self->all) * WIRE_MAX_PATHS, window = chosen->window;
    uint32_t own = sends ? which->source_address : which->destination_address;
    uint32_t peer = sends ? which->destination_address : which->source_address;
    epic_connection connection = {qpn, peer, qpn, which->source_port, chosen->mtu, window, chosen->retransmit_ns};
    stream_spec spec = {{connection, false, 0, window, 2 * window, window, false},
                        {chosen->traffic.paths, chosen->traffic.cell, chosen->traffic.link_rate, 0}, false};
    softrc_settings settings = {0, 0, own, 0, &self->counters, chosen->traffic.traffic_class, chosen->traffic.link_rate, false};
    epic_queue_spec queues[WIRE_MAX_PATHS];
    uint32_t paths = stream_queue_specs(&spec, queues), messages = (uint32_t)smaller(divide_up(which->bytes, chosen->mtu), window);
    /* Queues are no longer than this flow can fill, since there may be a million flows. */
    for (uint32_t path = 0; paths > 1 && path < paths; path++) {
        queues[path].receive_depth = 1;
        queues[path].send_depth = (uint32_t)smaller(queues[path].send_depth, 2 * messages + SPARE_NOTES);
    }
    if (paths > 1 && messages < window)
        spec.queue.send_depth = spec.queue.receive_depth = messages;
    epic_stream measured;
    end->stream = epic_take(arena, 1, sizeof *end->stream);
    end->rc = softrc_create(arena, &settings, queues, paths);
    spec.queue.connection.mtu = 0; /* Leaves the buffers out. */
    stream_layout(end->stream ? end->stream : &measured, arena, &spec);
    if (end->stream) {
        share_buffers(self, end->stream);
        stream_attach(end->stream, softrc_transport(end->rc), 0);
    }
}

static void close_end(flow_end *end)
{
    for (early_frame *frame; (frame = end->early); free(frame))
        end->early = frame->next;
    free(end->stream);
    end->stream = NULL;
}

static flow_end **list_of(flows *self, const flow *which, bool sends)
{
    return &self->hosts[sends ? which->source : which->destination].ends[sends];
}

static void append(flow_end **list, flow_end *end)
{
    while (*list)
        list = &(*list)->next;
    end->next = NULL;
    *list = end;
}

static void unlink_end(flow_end **list, const flow_end *end)
{
    while (*list != end)
        list = &(*list)->next;
    *list = end->next;
}

static void finish(flows *self, flow *which)
{
    which->finish_ps = self->sim->now;
    self->sim->unfinished--;
    for (int sends = 0; sends < 2; sends++) {
        flow_end *end = &self->ends[which - self->all][sends];
        unlink_end(list_of(self, which, sends), end);
        close_end(end);
    }
}

/* Each message carries its number, so that the receiver can tell that all came, once and in order. */
static void progress(flows *self, flow_end *end, uint64_t now)
{
    epic_transport *transport = softrc_transport(end->rc);
    epic_channel *channel = &end->stream->channel;
    uint64_t mtu = self->settings.mtu, messages = divide_up(end->flow->bytes, mtu);
    for (epic_completion completion; transport->poll(transport, &completion);)
        stream_on_completion(end->stream, &completion, now);
    while (end->sends && channel->sent < messages && channel_room(channel))
        channel_send(channel, (uint32_t)smaller(mtu, end->flow->bytes - channel->sent * mtu), (uint32_t)channel->sent + 1);
    for (const channel_message *message; (message = channel_peek(channel)); channel_release(channel))
        self->wrong += message->immediate != channel->released + 1;
    stream_advance(end->stream, now);
    end->due_ns = 0;
    if (channel->released == messages)
        finish(self, end->flow);
}

/* Sends one frame, from the end that has waited longest. Returns when there is more to do. */
static uint64_t transmit(flows *self, uint32_t node, uint64_t now)
{
    sim_channel *port = &self->sim->nodes[node].ports[HOST_PORT];
    uint8_t frame[ROCE_MAX_FRAME];
    uint64_t next = EPIC_NEVER;
    for (flow_end **list = self->hosts[node].ends; list < self->hosts[node].ends + 2; list++) {
        for (flow_end *end = *list; end; end = end->next) {
            if (end->due_ns <= now) {
                if (end->due_ns)
                    stream_advance(end->stream, now);
                size_t length = softrc_transmit(end->rc, frame, now);
                if (length) {
                    end->due_ns = 0;
                    sim_send(self->sim, port, self->sim->now, frame, length);
                    unlink_end(list, end);
                    append(list, end);
                    return port->free_at;
                }
                end->due_ns = smaller(softrc_deadline(end->rc), stream_deadline(end->stream));
            }
            next = smaller(next, end->due_ns);
        }
    }
    return next == EPIC_NEVER ? next : next * PS_PER_NS;
}

/* As an ideal NIC would, under switches that spray packets. Nothing is lost, so every gap fills. */
static void receive_in_order(flows *self, flow_end *end, const lab_event *event, uint64_t now)
{
    early_frame *frame = malloc(sizeof *frame + event->length), **place = &end->early;
    if (!frame) {
        self->sim->events.out_of_memory = true;
        return;
    }
    frame->psn = load_be32(event->frame + ROCE_QPN_OFFSET + 4) & ROCE_PSN_MASK;
    frame->length = event->length;
    memcpy(frame->bytes, event->frame, event->length);
    while (*place && roce_psn_distance((*place)->psn, frame->psn) < 0)
        place = &(*place)->next;
    frame->next = *place;
    *place = frame;
    for (; (frame = end->early) && roce_psn_distance(frame->psn, end->next_psn) <= 0; free(frame)) {
        end->next_psn += !roce_psn_distance(frame->psn, end->next_psn);
        end->early = frame->next;
        softrc_receive(end->rc, frame->bytes, frame->length, now);
    }
}

static void on_event(sim *lab, const lab_event *event, void *context)
{
    flows *self = context;
    uint64_t now = lab->now / PS_PER_NS;
    if (event->frame) {
        uint32_t index = (load_be32(event->frame + ROCE_QPN_OFFSET) & ROCE_PSN_MASK) / WIRE_MAX_PATHS;
        flow_end *end = &self->ends[index][self->all[index].source == event->node];
        if (end->stream) {
            if (self->settings.reorders && !end->sends)
                receive_in_order(self, end, event, now);
            else
                softrc_receive(end->rc, event->frame, event->length, now);
            progress(self, end, now);
        }
    }
    uint64_t free_at = lab->nodes[event->node].ports[HOST_PORT].free_at;
    sim_wake(lab, event->node, free_at > lab->now ? free_at : transmit(self, event->node, now));
}

static bool start(flows *self, flow *which)
{
    for (int sends = 0; sends < 2; sends++) {
        flow_end *end = &self->ends[which - self->all][sends];
        *end = (flow_end){.flow = which, .sends = sends};
        epic_arena arena = {0};
        lay_out(self, &arena, end);
        arena = (epic_arena){calloc(1, arena.used), 0};
        if (!arena.base)
            return false;
        lay_out(self, &arena, end);
        append(list_of(self, which, sends), end);
    }
    self->sim->unfinished++;
    progress(self, &self->ends[which - self->all][true], self->sim->now / PS_PER_NS);
    sim_wake(self->sim, which->source, self->sim->now);
    return true;
}

/* Runs flows, which are sorted by their start, until all have finished or the time is up. Returns whether all was well. */
bool flows_run(sim *lab, const flow_settings *settings, flow *all, uint32_t count, uint64_t end_ps, epic_counters *counters)
{
    flows self = {.sim = lab, .settings = *settings, .all = all};
    size_t size = 2 * (size_t)settings->window * settings->mtu; /* No ring of buffers is longer. */
    self.ends = calloc(count, sizeof *self.ends);
    self.hosts = calloc(lab->node_count, sizeof *self.hosts);
    self.send_buffers = calloc(1, size);
    self.receive_buffers = calloc(1, size);
    self.path_buffers = calloc(1, size);
    bool is_well = self.ends && self.hosts && self.send_buffers && self.receive_buffers && self.path_buffers && count <= MOST_FLOWS;
    for (sim_node *node = lab->nodes; node < lab->nodes + lab->node_count; node++) {
        node->on_event = on_event;
        node->context = &self;
    }
    for (flow *next = all; is_well && next < all + count; next++) {
        sim_run_until(lab, next->start_ps);
        lab->now = next->start_ps;
        is_well = start(&self, next);
    }
    while (is_well && lab->unfinished)
        is_well = lab->events.count && lab->now < end_ps && sim_run(lab, 1000) <= SIM_RUNNING;
    for (uint32_t i = 0; self.ends && i < 2 * count; i++)
        close_end(&self.ends[i / 2][i % 2]);
    free(self.ends);
    free(self.hosts);
    free(self.send_buffers);
    free(self.receive_buffers);
    free(self.path_buffers);
    *counters = self.counters;
    return is_well && !self.wrong;
}
