/* The side channel: datagrams between ranks, outside the tree, by which a stalled rank learns why.
 *
 * Every message states the sender's position, so losing one costs only time, and a rank keeps one
 * queue pair however large the group is. */
#ifndef EPIC_SIDE_H
#define EPIC_SIDE_H

#include "arena.h"
#include "transport.h"

#define SIDE_MESSAGE_BYTES 64
#define SIDE_RANKS_NAMED 8

typedef struct side_position {
    uint64_t calls_started;
    epic_call call; /* The latest. */
    bool busy, aborted;
    uint32_t progress; /* Changes whenever a packet of a call has come or gone. */
} side_position;

/* Where a rank stood when it gave up on the switches. */
typedef struct side_cut {
    bool is_made;
    uint64_t last_call; /* That it would have run on the tree. */
    uint64_t steps_answered;
} side_cut;

typedef struct side_peer {
    side_position position;
    side_cut cut;
    uint32_t heard_in_round, replied_in_round;
    bool owed_reply;
    uint8_t reply_path; /* That it asked for. */
    uint8_t misses;     /* Questions that it left unanswered. They choose the paths there and back. */
} side_peer;

typedef struct epic_side {
    epic_transport *transport;
    const epic_group *group;
    uint32_t queue, rank, receive_depth;
    uint32_t session; /* A number that tells this run from earlier ones; 0 until it is known. */
    uint64_t longest_wait_ns; /* That any rank's transport needs before a fallback; 0 if the default is enough. */
    side_position own;
    side_cut cut;
    uint32_t cuts_heard;
    bool peer_progressed, peer_suspects_link; /* Since each was last cleared. */
    bool changes_paths;
    bool suspects_link; /* Every message says so, since the stuck connection may be another rank's. */
    side_peer *peers;
    uint32_t round;      /* Of questions, counted from 1. */
    uint32_t next_asked; /* Equals the number of ranks between rounds. */
    bool skips_replied;  /* In this pass over the ranks. */
    uint32_t replies_owed, next_replied;
    uint64_t sent, send_completions, received;
    uint8_t (*send_buffers)[SIDE_MESSAGE_BYTES], (*receive_buffers)[SIDE_MESSAGE_BYTES];
} epic_side;

epic_queue_spec side_queue_spec(const epic_group *group);
void side_layout(epic_side *side, epic_arena *arena, const epic_group *group, uint32_t rank);
void side_attach(epic_side *side, epic_transport *transport, uint32_t queue);

/* Rank 0 tells everyone its number, and the others ask for it, since either may start first. */
void side_share_session(epic_side *side, uint32_t entropy);

/* Starts a round of asking every rank where it is. */
void side_ask(epic_side *side);

/* Asks those that have not replied in this round, by other paths. Returns false if all have. */
bool side_ask_again(epic_side *side);

/* Returns the peer that was heard from, if any. */
const side_peer *side_on_completion(epic_side *side, const epic_completion *completion);

/* Whether some rank had yet to finish this rank's latest call when it last spoke. */
bool side_peer_is_unfinished(const epic_side *side);
bool side_heard_all(const epic_side *side, uint32_t first_round);

void side_advance(epic_side *side);

typedef enum { SIDE_PRESENT, SIDE_SILENT, SIDE_BEHIND } side_presence;

typedef struct side_roll {
    uint32_t count, first[SIDE_RANKS_NAMED];
} side_roll;

/* The ranks that have not answered since `first_round`, or that have and are not yet in this rank's call. */
side_roll side_call_roll(const epic_side *side, uint32_t first_round, side_presence wanted);

/* Says which ranks keep the current call from finishing, if any. Rounds before `first_round` do not count. */
void side_explain_stall(const epic_side *side, uint32_t first_round, char *text, size_t size);

#endif
