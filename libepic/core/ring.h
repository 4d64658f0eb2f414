/* Collectives among hosts alone. An algorithm is a list of rounds, which are worked off packet by packet. */
#ifndef EPIC_RING_H
#define EPIC_RING_H

#include "lanes.h"
#include "rounds.h"
#include "stream.h"
#include "task.h"

#define RING_MAX_LINKS 24 /* Two for each power of two below 4096. */
#define RING_MAX_QUEUES (RING_MAX_LINKS + 2 * WIRE_MAX_PATHS)
#define RING_FLOWCELL_QPNS 64 /* From a ring's `first_qpn` to the paths of its flowcells. */

/* A range of the call's elements, and where this rank keeps it. */
typedef struct element_range {
    uint64_t first, end;
    uint8_t *memory;
} element_range;

typedef struct ring_job {
    round_source *source;
    round_setting setting;
    lane_format format;
    uint32_t check;
    element_range input, output;
    uint64_t next_round;
    host_round current;
    uint64_t done; /* Elements of the current round. */
    bool in_round;
} ring_job;

typedef struct ring_rank {
    const epic_group *group;
    const epic_circle *ring;
    uint32_t rank, position, link_count;
    bool needs_serving; /* Otherwise ring_serve_links() has nothing to do. */
    epic_stream *links;
    uint8_t *kept, *scratch;
    ring_job job;
} ring_rank;

/* The ring's size if the rank has no position. */
uint32_t ring_position_of(const epic_circle *ring, uint32_t rank);

/* Of the links to the positions 2^level away. */
uint32_t ring_window(const epic_circle *ring, unsigned level);

/* Lists a rank's connections in a ring, and returns their number: none if it has no position there. */
uint32_t ring_queue_specs(const epic_group *group, const epic_circle *ring, uint32_t rank, epic_queue_spec *specs);
void ring_layout(ring_rank *self, epic_arena *arena, const epic_group *group, const epic_circle *ring, uint32_t rank,
                   uint64_t min_retransmit_ns);

/* Returns the queue after its last. */
uint32_t ring_attach(ring_rank *self, epic_transport *transport, uint32_t first_queue);

/* Null if the queue pair is not this ring's. */
epic_stream *ring_link_of(ring_rank *self, uint32_t queue);
bool ring_has_backlog(const ring_rank *self);

/* Keeps the links going, whether or not there is a task. */
void ring_serve_links(ring_rank *self, uint64_t now);
uint64_t ring_links_deadline(const ring_rank *self);

/* The task's algorithm is EPIC_RING or EPIC_DOUBLING. An average is over the whole group, whoever sits here. */
void ring_start(ring_rank *self, const epic_task *task);
task_state ring_advance(ring_rank *self);

#endif
