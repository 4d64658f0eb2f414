/* A channel between two hosts, on one queue pair or as flowcells over several. */
#ifndef EPIC_STREAM_H
#define EPIC_STREAM_H

#include "credits.h"
#include "flowcells.h"

typedef struct stream_spec {
    epic_queue_spec queue; /* The first path's. The others count up from its numbers and its source port. */
    flowcell_setting flowcells;   /* With one path there are no flowcells. */
    bool has_credits;             /* Never with flowcells, which have their own. */
} stream_spec;

typedef struct epic_stream {
    epic_channel channel;
    epic_flowcells *flowcells;
    epic_credits credits;
    uint32_t first_queue, queue_count;
} epic_stream;

/* Lists its queue pairs, and returns their number. */
uint32_t stream_queue_specs(const stream_spec *spec, epic_queue_spec *queues);
void stream_layout(epic_stream *self, epic_arena *arena, const stream_spec *spec);
void stream_attach(epic_stream *self, epic_transport *transport, uint32_t first_queue);

static inline bool stream_has_queue(const epic_stream *self, uint32_t queue) { return queue - self->first_queue < self->queue_count; }

/* Returns whether the channel has gained by it. Cells that are sent again complete without that. */
bool stream_on_completion(epic_stream *self, const epic_completion *completion, uint64_t now);

/* Call this after sending on the channel or releasing from it, and at the deadline. */
void stream_advance(epic_stream *self, uint64_t now);
uint64_t stream_deadline(const epic_stream *self);

#endif
