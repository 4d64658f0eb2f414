/* What each step of a call on a tree holds, and what is done with its result. It sends nothing itself. */
#ifndef EPIC_SCHEDULE_H
#define EPIC_SCHEDULE_H

#include "arena.h"
#include "blocks.h"
#include "element_scales.h"
#include "lanes.h"
#include "scales.h"
#include "step.h"

typedef enum { STEP_EMPTY, STEP_SCALES, STEP_DATA } step_role;

/* What to do with a step's result when it comes. */
typedef struct pending_step {
    uint32_t immediate;
    step_role role;
    uint32_t needed; /* The bytes of the result that this rank reads. */
    uint32_t pass;   /* A block that does not fit one step takes several, counted down to 0. */
    uint64_t block;
} pending_step;

typedef struct outgoing_step {
    step_header header;
    uint32_t given; /* The bytes that this rank has written. The rest of the payload is zeros. */
    pending_step pending;
} outgoing_step;

typedef enum { AS_LANES, AS_FIXED_POINT, AS_SCALED_ELEMENTS } encoding;

/* How far the current call has got. */
typedef struct call_progress {
    block_cut cut;
    block_cut gather; /* Of an allgather that shares the call's steps; otherwise it has no blocks. */
    encoding encoding;
    lane_format format;
    fixed_format fixed;
    const element_codec *codec;
    uint32_t payload, check, passes_left, runs_per_block, scales_per_block;
    uint32_t run_lanes[LONG_RUN_LANES]; /* Of a run whose lanes may come in two steps. */
    bool has_begun;
    uint64_t next_block, scales_sent, scales_known; /* Scales are counted in lanes. */
} call_progress;

typedef struct tree_schedule {
    const epic_group *group;
    uint32_t rank, ranks, payload, window;
    run_scale *scales; /* Of the blocks from the oldest unanswered on. */
    uint32_t scale_capacity;
    uint8_t *exponents, *low_digits; /* For a short float sum. */
    double *tails;
    call_progress call;
} tree_schedule;

void schedule_layout(tree_schedule *self, epic_arena *arena, const epic_group *group, uint32_t rank);

/* Why this call cannot travel in the tree's steps, or null. */
const char *schedule_refusal(const tree_schedule *self, const epic_call *call);

/* Whether the call's allgather can share the steps of its reduce-scatter. */
bool schedule_can_exchange(const epic_member *member, const epic_call *call);
void schedule_start(tree_schedule *self, const epic_task *task);

static inline bool schedule_has_more(const tree_schedule *self) { return self->call.next_block < self->call.cut.blocks; }

/* Writes the next step's payload, or returns false if that must wait for a result. The order of steps depends only on
 * counts and on results that every rank gets, so all ranks share it. */
bool schedule_next(tree_schedule *self, uint8_t *room, outgoing_step *step);
void schedule_use_result(tree_schedule *self, const pending_step *step, const uint8_t *lanes);

#endif
