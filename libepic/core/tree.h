/* Collectives as lock steps on a rank's connection to its aggregation tree. */
#ifndef EPIC_TREE_H
#define EPIC_TREE_H

#include "channel.h"
#include "element_scales.h"
#include "fixed_point.h"
#include "lanes.h"
#include "task.h"

/* A prelude is what a block's own step has no room for: counts of its infinities, or its low digits. */
typedef enum { STEP_DATA, STEP_SCALES, STEP_PRELUDE } step_role;

/* What to do with a step's result when it comes. */
typedef struct pending_step {
    uint32_t immediate;
    step_role role;
    uint32_t count;  /* Lanes that matter; 0 if this rank needs none of them. */
    bool has_prelude;
    uint32_t first; /* In a short float sum, the place of its first element in the input. */
    double factor;
    uint8_t *output;
} pending_step;

/* How far the current call has got. A segment is a rank's part in reduce-scatter and allgather, else everything. */
typedef struct tree_schedule {
    epic_call call;
    const uint8_t *input;
    uint8_t *output;
    const fixed_point *fixed;     /* For a long float sum. */
    const element_codec *precise; /* For a short one. */
    lane_format format;
    uint32_t check;
    uint64_t segment_length, blocks_per_segment, blocks;
    uint64_t next_block;
    bool prelude_sent;
    uint64_t scales_sent, scales_known; /* In lanes: two to a block, or one to an element. */
} tree_schedule;

typedef struct epic_tree {
    const epic_group *group;
    uint32_t rank, ranks, payload, window;
    bool greets;
    uint32_t session; /* What it greets with, once known. */
    epic_channel channel;
    bool is_cut_off;      /* From its switch. The channel then only counts steps and holds the latest. */
    uint32_t *immediates; /* Of the steps in the channel's send buffers. */
    uint8_t *prelude;
    pending_step *pending;
    uint32_t *scales, scale_capacity;
    uint8_t *exponents;
    tree_schedule schedule;
} epic_tree;

/* For either end of a tree's edge. */
epic_queue_spec tree_queue_spec(epic_connection connection, uint32_t first_psn);
void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank);

/* Why this call cannot travel in the tree's steps, or null. */
const char *tree_refusal(const epic_tree *tree, const epic_call *call);
void tree_start(epic_tree *tree, const epic_task *task);

/* Takes the result of the oldest unanswered step, or returns false if it is not that. */
bool tree_take_result(epic_tree *tree, const channel_message *result);

/* Takes the results that have come, and sends what the window allows. */
task_state tree_advance(epic_tree *tree);

#endif
