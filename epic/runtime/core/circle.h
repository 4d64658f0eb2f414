/* Collectives among hosts alone. An algorithm is a list of rounds, which are worked off packet by packet. */
#ifndef EPIC_CIRCLE_H
#define EPIC_CIRCLE_H

#include "channel.h"
#include "lanes.h"
#include "rounds.h"
#include "task.h"

#define CIRCLE_MAX_LINKS 24 /* Two for each power of two below 4096. */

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
    epic_channel *links;
    uint8_t *kept, *scratch;
    circle_job job;
} circle_rank;

/* Lists a rank's connections in a circle, and returns their number: none if it has no seat there. */
uint32_t circle_queue_specs(const epic_group *group, const epic_circle *circle, uint32_t rank, epic_queue_spec *specs);
void circle_layout(circle_rank *self, epic_arena *arena, const epic_group *group, const epic_circle *circle, uint32_t rank);
void circle_attach(circle_rank *self, epic_transport *transport, uint32_t first_queue);

/* The task's algorithm is EPIC_RING or EPIC_DOUBLING. An average is over the whole group, whoever sits here. */
void circle_start(circle_rank *self, const epic_task *task);
task_state circle_advance(circle_rank *self);

#endif
