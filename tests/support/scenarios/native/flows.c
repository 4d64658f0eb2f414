/* Simulated hosts that send one-way flows. Each flow has the runtime's own transport and stream at both ends. */
#include <stdlib.h>
#include <sys/mman.h>

#include "bytes.h"
#include "flows.h"

#define MOST_FLOWS ((1u << 23) / WIRE_MAX_PATHS)

typedef struct flow_end {
    struct flow_end *next; /* On its host. */
    softrc *rc;
    epic_stream stream;
    flow *flow;
    bool sends;
    size_t size;
    uint64_t due_ns; /* It has nothing to transmit before then. */
} flow_end;

typedef struct flow_host {
    flow_end *ends[2]; /* Those that receive go first, as they only send ACKs. */
} flow_host;

typedef struct flows {
    sim *sim;
    flow_settings settings;
    flow *all;
    flow_end *(*ends)[2]; /* By flow, and by whether the end sends. */
    flow_host *hosts;
    epic_counters counters;
    uint64_t wrong;
} flows;

static flow_end *lay_out(flows *self, epic_arena *arena, flow *which, bool sends)
{
    const flow_settings *chosen = &self->settings;
    uint32_t qpn = (uint32_t)(which - self->all) * WIRE_MAX_PATHS, window = chosen->window;
    uint32_t own = sends ? which->source_address : which->destination_address;
    uint32_t peer = sends ? which->destination_address : which->source_address;
    epic_connection connection = {qpn, peer, qpn, which->source_port, chosen->mtu, window, chosen->retransmit_ns};
    stream_spec spec = {{connection, false, 0, window, 2 * window, window, false},
                        {chosen->traffic.paths, chosen->traffic.cell, chosen->traffic.link_rate, 0}, false};
    softrc_settings settings = {0, 0, own, 0, &self->counters, chosen->traffic.traffic_class, chosen->traffic.link_rate, false};
    epic_queue_spec queues[WIRE_MAX_PATHS];
    flow_end measured, *end = epic_take(arena, 1, sizeof *end);
    softrc *rc = softrc_create(arena, &settings, queues, stream_queue_specs(&spec, queues));
    stream_layout(end ? &end->stream : &measured.stream, arena, &spec);
    if (end) {
        end->rc = rc;
        end->flow = which;
        end->sends = sends;
        end->size = arena->used;
        stream_attach(&end->stream, softrc_transport(rc), 0);
    }
    return end;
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
        flow_end **end = &self->ends[which - self->all][sends];
        unlink_end(list_of(self, which, sends), *end);
        munmap(*end, (*end)->size);
        *end = NULL;
    }
}

/* Each message carries its number, so that the receiver can tell that all came, once and in order. */
static void progress(flows *self, flow_end *end, uint64_t now)
{
    epic_transport *transport = softrc_transport(end->rc);
    epic_channel *channel = &end->stream.channel;
    uint64_t mtu = self->settings.mtu, messages = divide_up(end->flow->bytes, mtu);
    for (epic_completion completion; transport->poll(transport, &completion);)
        stream_on_completion(&end->stream, &completion, now);
    while (end->sends && channel->sent < messages && channel_room(channel))
        channel_send(channel, (uint32_t)smaller(mtu, end->flow->bytes - channel->sent * mtu), (uint32_t)channel->sent + 1);
    for (const channel_message *message; (message = channel_peek(channel)); channel_release(channel))
        self->wrong += message->immediate != channel->released + 1;
    stream_advance(&end->stream, now);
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
                    stream_advance(&end->stream, now);
                size_t length = softrc_transmit(end->rc, frame, now);
                if (length) {
                    end->due_ns = 0;
                    sim_send(self->sim, port, self->sim->now, frame, length);
                    unlink_end(list, end);
                    append(list, end);
                    return port->free_at;
                }
                end->due_ns = smaller(softrc_deadline(end->rc), stream_deadline(&end->stream));
            }
            next = smaller(next, end->due_ns);
        }
    }
    return next == EPIC_NEVER ? next : next * PS_PER_NS;
}

static void on_event(sim *lab, const lab_event *event, void *context)
{
    flows *self = context;
    uint64_t now = lab->now / PS_PER_NS;
    if (event->frame) {
        uint32_t index = (load_be32(event->frame + ROCE_QPN_OFFSET) & ROCE_PSN_MASK) / WIRE_MAX_PATHS;
        flow_end *end = self->ends[index][self->all[index].source == event->node];
        if (end) {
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
        epic_arena arena = {0};
        lay_out(self, &arena, which, sends);
        /* Not calloc(), which would clear megabytes of buffers that a short flow never touches. */
        arena = (epic_arena){mmap(NULL, arena.used, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0};
        if (arena.base == MAP_FAILED)
            return false;
        append(list_of(self, which, sends), self->ends[which - self->all][sends] = lay_out(self, &arena, which, sends));
    }
    self->sim->unfinished++;
    progress(self, self->ends[which - self->all][true], self->sim->now / PS_PER_NS);
    sim_wake(self->sim, which->source, self->sim->now);
    return true;
}

/* Runs flows, which are sorted by their start, until all have finished or the time is up. Returns whether all was well. */
bool flows_run(sim *lab, const flow_settings *settings, flow *all, uint32_t count, uint64_t end_ps, epic_counters *counters)
{
    flows self = {lab, *settings, all, calloc(count, sizeof *self.ends), calloc(lab->node_count, sizeof *self.hosts), {0}, 0};
    bool is_well = self.ends && self.hosts && count <= MOST_FLOWS;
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
        if (self.ends[i / 2][i % 2])
            munmap(self.ends[i / 2][i % 2], self.ends[i / 2][i % 2]->size);
    free(self.ends);
    free(self.hosts);
    *counters = self.counters;
    return is_well && !self.wrong;
}
