#include "stream.h"

#include "bytes.h"

uint32_t stream_queue_specs(const stream_spec *spec, epic_queue_spec *queues)
{
    epic_queue_spec single = spec->has_credits ? credits_queue_spec(&spec->queue) : spec->queue;
    for (uint32_t path = 0; path < spec->flowcells.paths; path++) {
        queues[path] = spec->flowcells.paths > 1 ? flowcell_path_spec(&spec->queue, &spec->flowcells) : single;
        epic_connection *connection = &queues[path].connection;
        connection->qpn += path;
        connection->peer_qpn += path;
        connection->source_port = transport_source_port(connection->source_port, path);
    }
    return spec->flowcells.paths;
}

void stream_layout(epic_stream *self, epic_arena *arena, const stream_spec *spec)
{
    if (spec->has_credits)
        credits_layout(&self->credits, &self->channel, arena, &spec->queue);
    else
        channel_layout(&self->channel, arena, &spec->queue, NULL);
    self->queue_count = spec->flowcells.paths;
    if (spec->flowcells.paths > 1) {
        epic_flowcells measured;
        self->flowcells = epic_take(arena, 1, sizeof *self->flowcells);
        flowcells_layout(self->flowcells ? self->flowcells : &measured, arena, &spec->queue, &spec->flowcells);
    }
}

void stream_attach(epic_stream *self, epic_transport *transport, uint32_t first_queue)
{
    self->first_queue = first_queue;
    if (self->flowcells)
        flowcells_attach(self->flowcells, &self->channel, transport, first_queue);
    else
        channel_attach(&self->channel, transport, first_queue);
}

bool stream_on_completion(epic_stream *self, const epic_completion *completion, uint64_t now)
{
    uint64_t before = self->channel.arrived + self->channel.acknowledged;
    if (self->flowcells)
        flowcells_on_completion(self->flowcells, completion, now);
    else if (self->credits.per_note)
        credits_on_completion(&self->credits, &self->channel, completion);
    else
        channel_on_completion(&self->channel, completion);
    return self->channel.arrived + self->channel.acknowledged != before;
}

void stream_advance(epic_stream *self, uint64_t now)
{
    if (self->flowcells)
        flowcells_advance(self->flowcells, now);
    else if (self->credits.per_note)
        credits_advance(&self->credits, &self->channel);
}

uint64_t stream_deadline(const epic_stream *self) { return self->flowcells ? flowcells_deadline(self->flowcells) : EPIC_NEVER; }
