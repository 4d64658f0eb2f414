/* Collectives as lock steps on a rank's connection to its aggregation tree. */
#ifndef EPIC_TREE_H
#define EPIC_TREE_H

#include "channel.h"
#include "schedule.h"

typedef struct epic_tree {
    uint32_t ranks, position, payload, window;
    bool takes_headers;
    bool greets;
    uint32_t session; /* What it greets with, once known. */
    epic_channel channel;
    bool is_cut_off;      /* From its switch. The channel then only counts steps and holds the latest. */
    uint32_t *immediates; /* Of the steps in the channel's send buffers. */
    pending_step *pending;
    tree_schedule schedule;
} epic_tree;

/* For either end of a tree's edge. */
epic_queue_spec tree_queue_spec(epic_connection connection, uint32_t first_psn);
void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank);

/* Takes the result of the oldest unanswered step, or returns false if it is not that. */
bool tree_take_result(epic_tree *tree, const channel_message *result);

/* Takes the results that have come, and sends what the window allows. */
task_state tree_advance(epic_tree *tree);

#endif
