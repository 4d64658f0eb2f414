/* What a rank does when its call stands still: it asks the others, goes round a link or the switches, or gives up. */
#ifndef EPIC_STALL_H
#define EPIC_STALL_H

#include "rank.h"

void stall_note_progress(epic_rank *self, uint64_t now);

/* Fails the call if this peer is known to have made another, or to have aborted before finishing it. */
void stall_compare_calls(epic_rank *self, const side_peer *peer);

/* The oldest round of questions whose answers still show that a rank is there. */
uint32_t stall_first_round(const epic_rank *self);

void stall_watch(epic_rank *self, uint64_t now);

#endif
