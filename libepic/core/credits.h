/* Flow control for a channel with a NIC at either end. See "NICs" in docs/design/protocol.md.
 *
 * Holding ACKs back does not do there. A NIC acknowledges by itself, and gives up if its own packets go unacknowledged.
 * So a sender keeps within the receiver's buffers, and the receiver sends an empty note whenever it has freed some. */
#ifndef EPIC_CREDITS_H
#define EPIC_CREDITS_H

#include "channel.h"

typedef struct epic_credits {
    uint32_t per_note; /* Buffers; 0 if the channel has no credits. */
    uint64_t notes_sent, notes_acknowledged;
} epic_credits;

/* The queue pair, with room for notes beside the channel's messages. */
epic_queue_spec credits_queue_spec(const epic_queue_spec *channel);

/* Lays out the channel too. None of its messages may have the immediate 0, which marks a note. */
void credits_layout(epic_credits *self, epic_channel *channel, epic_arena *arena, const epic_queue_spec *spec);
void credits_on_completion(epic_credits *self, epic_channel *channel, const epic_completion *completion);

/* Posts the notes that are owed. */
void credits_advance(epic_credits *self, epic_channel *channel);

#endif
