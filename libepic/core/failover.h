/* Finishing a tree's calls when its switches have failed. See "When a switch fails" in docs/design/protocol.md.
 *
 * The tree's ranks form a chain that stands in for the switches: steps are combined on their way to its end, and
 * results come back. A rank's send buffers still hold every step that any other rank can be missing, so it does not
 * matter that it has overwritten its input, or even returned. */
#ifndef EPIC_FAILOVER_H
#define EPIC_FAILOVER_H

#include "side.h"
#include "tree.h"

#define FAILOVER_MAX_LINKS 2

typedef struct epic_failover {
    bool has_previous, has_next, is_running;
    bool keeps_tree; /* For all later calls too, so that their arithmetic stays the same. */
    epic_channel links[FAILOVER_MAX_LINKS]; /* Those of the two that it has, in that order. */
    uint8_t *scratch;
    uint64_t last_call; /* That may use the tree. */
    uint64_t combined, resolved;
} epic_failover;

uint32_t failover_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec *specs);
void failover_layout(epic_failover *failover, epic_arena *arena, const epic_group *group, uint32_t rank);

/* Returns the queue after its last. */
uint32_t failover_attach(epic_failover *failover, epic_transport *transport, uint32_t first_queue);

/* Cuts the rank off from its switch for good, and tells the others where it stands. */
void failover_cut(const epic_failover *failover, epic_tree *tree, epic_side *side);

/* Starts the chain once every rank has said where it stands. */
void failover_try_start(epic_failover *failover, const epic_side *side);

/* Returns whether the tree got a result. */
bool failover_advance(epic_failover *failover, epic_tree *tree);

#endif
