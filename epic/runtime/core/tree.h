/* Collectives as lock steps on a rank's connection to its aggregation tree. */
#ifndef EPIC_TREE_H
#define EPIC_TREE_H

#include "arena.h"
#include "fixed_point.h"
#include "transport.h"

typedef enum { STEP_DATA, STEP_SCALES, STEP_INFINITIES } step_role;

/* What to do with a step's result when it comes. */
typedef struct pending_step {
    uint32_t immediate;
    step_role role;
    uint32_t count;  /* Lanes that matter; 0 if this rank needs none of them. */
    bool non_finite; /* The step before carried this block's infinities. */
    double factor;
    uint8_t *output;
} pending_step;

/* How far the current call has got. A segment is a rank's part in reduce-scatter and allgather, else everything. */
typedef struct tree_schedule {
    epic_call call;
    const uint8_t *input;
    uint8_t *output;
    const fixed_point *fixed;
    uint32_t lane_log, check;
    uint64_t segment_length, blocks_per_segment, blocks;
    uint64_t next_block;
    bool infinities_sent;
    uint64_t scales_sent, scales_known; /* In lanes, two to a block. */
} tree_schedule;

typedef struct epic_tree {
    epic_transport *transport;
    const epic_group *group;
    uint32_t queue, rank, payload, window;
    uint64_t sent, answered, acknowledged; /* Steps since the communicator opened. */
    uint8_t *send_buffers, *receive_buffers, *infinities;
    pending_step *pending;
    uint32_t *scales, scale_capacity;
    tree_schedule schedule;
} epic_tree;

epic_queue_spec tree_queue_spec(const epic_group *group, uint32_t rank);
void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank);
void tree_attach(epic_tree *tree, epic_transport *transport, uint32_t queue);

/* Why the switches cannot do this call, or null. */
const char *tree_refusal(const epic_tree *tree, const epic_call *call);
void tree_start(epic_tree *tree, const epic_call *call, const void *input, void *output);

/* Returns false if a result is not the answer to its step. */
bool tree_on_completion(epic_tree *tree, const epic_completion *completion);

/* Sends what the window allows. Returns whether the call is complete. */
bool tree_advance(epic_tree *tree);

#endif
