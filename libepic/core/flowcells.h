/* Flowcells: one channel over several queue pairs, each on its own path. See "Flowcells" in docs/design/traffic.md.
 *
 * To its channel this is a transport. Messages are numbered from 0, and a flowcell is a run of them. It takes one path, so
 * no queue pair sees reordering. What arrives is copied from that path's buffers to its place in the
 * channel's, unless it is already there: a late duplicate touches nothing. */
#ifndef EPIC_FLOWCELLS_H
#define EPIC_FLOWCELLS_H

#include "channel.h"

#define FLOWCELLS_NOTE_BYTES 40

typedef struct flowcell_setting {
    uint32_t paths;
    uint32_t length; /* The messages of one and a half round trips. No flowcell is longer. */
    uint64_t link_rate, min_retransmit_ns;
} flowcell_setting;

typedef struct flowcell_path {
    uint8_t *notes, *receive_buffers;
    uint64_t posted, completed, received;  /* Work requests, notes included. */
    uint64_t next_out, next_in;            /* The number of the next message, unless a note says otherwise. */
    uint32_t length_out, length_in;        /* Of a flowcell, likewise. */
    uint64_t messages_out, messages_in;    /* Probes count too. */
    uint64_t awaited, confirmed;           /* `messages_out` when a token was last called for, and as the last token had it. */
    uint64_t needed_posts, needed_count;   /* `posted` and `awaited`, as far as flowcells or a question depend on them. */
    uint64_t last_progress;
    uint64_t probed_at, overtaken_at;      /* EPIC_NEVER unless a probe is out, or something sent later has been answered. */
    uint64_t delay, timed_at;              /* The latest round trip, less the time for which the token was queued. */
    double credit;                         /* Messages that its tokens have earned it. It may be in debt. */
    bool owes_token, is_set_aside;
} flowcell_path;

/* It starts at a multiple of its length, so the receiver knows its end from the length alone. */
typedef struct flowcell {
    flowcell_path *path; /* Null while it needs one. */
    uint64_t next, end;  /* `next` is its first message that the path has not been given. */
    uint32_t length;
    bool is_settled;     /* The flow was, when this began. */
    uint64_t awaited;    /* The count that a token must reach to time it; 0 if none is to. */
    uint64_t posted_at, departure;
} flowcell;

typedef struct flowcell_message {
    uint8_t *data;
    uint32_t length, immediate;
} flowcell_message;

typedef struct epic_flowcells {
    epic_transport upper;
    epic_transport *lower;
    epic_channel *channel;
    flowcell_setting setting;
    uint32_t first_queue, mtu, window, path_depth, path_buffers, flowcell_capacity;
    uint32_t shortest, longest; /* Flowcells. Both are powers of two. */
    flowcell_path *paths;
    /* Sending. The peer has every message before `released`, and room for those before `limit`. */
    flowcell_message *outgoing;
    uint64_t posted, released, limit;
    flowcell *cells;
    uint64_t first_cell, end_cell; /* Those that are not yet both released and timed. */
    uint64_t assigned;             /* Where the last of them ends. */
    uint32_t in_flight;            /* Messages of the flowcells that wait for a token. */
    double allowance;              /* How many may be. */
    flowcell_path *current;
    uint32_t run;                  /* Messages that it has been given since the flow settled on it. */
    uint32_t calm;                 /* Rises while the flow gets what its link can carry, and falls otherwise. */
    uint32_t trials;               /* Of settling on one path. */
    double mean_delay;             /* Over all paths. */
    uint64_t link_free_at; /* When this host's link would be done with all that was posted, if it had no other work. */
    uint64_t random, quickest_at;
    int64_t quickest_way_back;
    uint64_t mean_round_trip, variation; /* From a flowcell's leaving this host to its token. */
    uint32_t stalls; /* Since a flowcell was last timed. */
    bool has_asked, is_settled, waits_for_link;
    /* Receiving. A message that has arrived has a nonzero immediate. */
    flowcell_message *incoming;
    uint32_t incoming_depth;
    uint64_t buffers, delivered;
    uint64_t asked_limit; /* The peer waits to hear of room beyond this; 0 if it does not. */
} epic_flowcells;

/* The queue pair of one path, given the channel's with that path's numbers and source port. */
epic_queue_spec flowcell_path_spec(const epic_queue_spec *channel, const flowcell_setting *setting);

void flowcells_layout(epic_flowcells *self, epic_arena *arena, const epic_queue_spec *channel, const flowcell_setting *setting);

/* Attaches the channel too. None of its messages may have the immediate 0, which marks a note. */
void flowcells_attach(epic_flowcells *self, epic_channel *channel, epic_transport *lower, uint32_t first_queue);

void flowcells_on_completion(epic_flowcells *self, const epic_completion *completion, uint64_t now);

/* Posts what the channel has sent, tokens, and the flowcells of paths that have stalled. */
void flowcells_advance(epic_flowcells *self, uint64_t now);

/* Whether some message has yet to be given to a path. */
bool flowcells_has_backlog(const epic_flowcells *self);

/* When flowcells_advance() next has work even if nothing completes. */
uint64_t flowcells_deadline(const epic_flowcells *self);

#endif
