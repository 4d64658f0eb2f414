/* Collectives among hosts alone. An algorithm is a list of rounds, which are worked off packet by packet. */
#ifndef EPIC_CIRCLE_H
#define EPIC_CIRCLE_H

#include "lanes.h"
#include "rounds.h"
#include "stream.h"
#include "task.h"

#define CIRCLE_MAX_LINKS 24 /* Two for each power of two below 4096. */
#define CIRCLE_MAX_QUEUES (CIRCLE_MAX_LINKS + 2 * CELLS_MAX_PATHS)
#define CIRCLE_CELL_QPNS 64 /* From a circle's `first_qpn` to the paths of its flowcells. */

/* A range of the call's elements, and where this rank keeps it. */
typedef struct element_range {
    uint64_t first, end;
    uint8_t *memory;
} element_range;

typedef struct circle_job {
    round_source *source;
    round_setting setting;
    lane_format format;
    uint32_t check;
    element_range input, output;
    uint64_t next_round;
    circle_round current;
    uint64_t done; /* Elements of the current round. */
    bool in_round;
} circle_job;

typedef struct circle_rank {
    const epic_group *group;
    const epic_circle *circle;
    uint32_t rank, seat, link_count;
    epic_stream *links;
    uint8_t *kept, *scratch;
    circle_job job;
} circle_rank;

/* The circle's size if the rank has no seat. */
uint32_t circle_seat_of(const epic_circle *circle, uint32_t rank);

/* Of the links to the seats 2^level away. */
uint32_t circle_window(const epic_circle *circle, unsigned level);

/* Lists a rank's connections in a circle, and returns their number: none if it has no seat there. */
uint32_t circle_queue_specs(const epic_group *group, const epic_circle *circle, uint32_t rank, epic_queue_spec *specs);
void circle_layout(circle_rank *self, epic_arena *arena, const epic_group *group, const epic_circle *circle, uint32_t rank,
                   uint64_t min_retransmit_ns);

/* Returns the queue after its last. */
uint32_t circle_attach(circle_rank *self, epic_transport *transport, uint32_t first_queue);

/* Null if the queue pair is not this circle's. */
epic_stream *circle_link_of(circle_rank *self, uint32_t queue);
bool circle_has_backlog(const circle_rank *self);

/* Keeps the links going, whether or not there is a task. */
void circle_serve_links(circle_rank *self, uint64_t now);
uint64_t circle_links_deadline(const circle_rank *self);

/* The task's algorithm is EPIC_RING or EPIC_DOUBLING. An average is over the whole group, whoever sits here. */
void circle_start(circle_rank *self, const epic_task *task);
task_state circle_advance(circle_rank *self);

#endif
