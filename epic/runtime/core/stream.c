#include "stream.h"

#include "bytes.h"

#define FIRST_SOURCE_PORT 0xC000u
#define SOURCE_PORT_STRIDE 0x27F1u /* Ports that differ in many bits, since switches hash linearly. `trace` mirrors it. */

uint32_t stream_queue_specs(const stream_spec *spec, epic_queue_spec *queues)
{
    for (uint32_t path = 0; path < spec->cells.paths; path++) {
        queues[path] = spec->cells.paths > 1 ? cells_path_spec(&spec->queue, &spec->cells) : spec->queue;
        epic_connection *connection = &queues[path].connection;
        connection->qpn += path;
        connection->peer_qpn += path;
        if (path)
            connection->source_port = FIRST_SOURCE_PORT | ((connection->source_port + path * SOURCE_PORT_STRIDE) & 0xFFFF);
    }
    return spec->cells.paths;
}

void stream_layout(epic_stream *self, epic_arena *arena, const stream_spec *spec)
{
    channel_layout(&self->channel, arena, &spec->queue, NULL);
    self->queue_count = spec->cells.paths;
    if (spec->cells.paths > 1) {
        epic_cells measured;
        self->cells = epic_take(arena, 1, sizeof *self->cells);
        cells_layout(self->cells ? self->cells : &measured, arena, &spec->queue, &spec->cells);
    }
}

void stream_attach(epic_stream *self, epic_transport *transport, uint32_t first_queue)
{
    self->first_queue = first_queue;
    if (self->cells)
        cells_attach(self->cells, &self->channel, transport, first_queue);
    else
        channel_attach(&self->channel, transport, first_queue);
}

bool stream_on_completion(epic_stream *self, const epic_completion *completion, uint64_t now)
{
    uint64_t before = self->channel.arrived + self->channel.acknowledged;
    if (self->cells)
        cells_on_completion(self->cells, completion, now);
    else
        channel_on_completion(&self->channel, completion);
    return self->channel.arrived + self->channel.acknowledged != before;
}

void stream_advance(epic_stream *self, uint64_t now)
{
    if (self->cells)
        cells_advance(self->cells, now);
}

uint64_t stream_deadline(const epic_stream *self) { return self->cells ? cells_deadline(self->cells) : EPIC_NEVER; }
