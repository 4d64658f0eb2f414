/* Flowcells: one channel over several queue pairs, each on its own path. See "Flowcells" in docs/traffic.md.
 *
 * To its channel this is a transport. Messages are numbered from 0, and each run of `length` is a cell. A cell takes
 * one path, so no queue pair sees reordering. What arrives is copied from that path's buffers to its place in the
 * channel's, unless it is already there: a late duplicate touches nothing. */
#ifndef EPIC_CELLS_H
#define EPIC_CELLS_H

#include "channel.h"

#define CELLS_MAX_PATHS 16
#define CELLS_PER_WINDOW 4 /* At least. An unfinished cell holds its buffers, and a ring needs half a window free. */
#define CELLS_NOTE_BYTES 40

typedef struct cells_setting {
    uint32_t paths, length;
    uint64_t link_rate, min_retransmit_ns;
} cells_setting;

typedef struct cells_path {
    uint8_t *notes, *receive_buffers;
    uint64_t posted, completed, received;  /* Work requests, notes included. */
    uint64_t next_out, next_in;            /* The number of the next message, unless a note says otherwise. */
    uint64_t messages_out, messages_in;
    uint64_t awaited, confirmed;           /* `messages_out` at the last cell's end, and as the last token had it. */
    uint64_t last_progress;
    uint64_t mean_round_trip, variation;   /* From a cell's leaving this host to its token. */
    uint64_t delay, timed_at;              /* The latest, less the time for which the token was queued. */
    bool owes_token, is_set_aside;
} cells_path;

typedef struct cells_cell {
    cells_path *path; /* Null until one is chosen. */
    uint64_t next;    /* Its first message that the path has not been given. */
    uint64_t awaited; /* The count that a token must reach to time it; 0 if none is to. */
    uint64_t departure;
} cells_cell;

typedef struct cells_message {
    uint8_t *data;
    uint32_t length, immediate;
} cells_message;

typedef struct epic_cells {
    epic_transport upper;
    epic_transport *lower;
    epic_channel *channel;
    cells_setting setting;
    uint32_t first_queue, mtu, window, path_depth, path_buffers, cell_capacity;
    uint64_t retransmit_ns;
    cells_path *paths;
    /* Sending. The peer has every message before `released`, and room for those before `limit`. */
    cells_message *outgoing;
    cells_cell *cells;
    uint64_t posted, released, limit;
    cells_path *current;
    uint64_t link_free_at; /* When this host's link would be done with all that was posted, if it had no other work. */
    uint64_t random, quickest_at;
    int64_t quickest_way_back;
    uint32_t trust;
    uint32_t stalls; /* Since a cell was last timed. */
    uint64_t last_round_trip;
    bool is_leaving, has_asked;
    /* Receiving. A message that has arrived has a nonzero immediate. */
    cells_message *incoming;
    uint32_t incoming_depth;
    uint64_t buffers, delivered;
    uint64_t asked_limit; /* The peer waits to hear of room beyond this; 0 if it does not. */
} epic_cells;

/* The queue pair of one path, given the channel's with that path's numbers and source port. */
epic_queue_spec cells_path_spec(const epic_queue_spec *channel, const cells_setting *setting);

void cells_layout(epic_cells *self, epic_arena *arena, const epic_queue_spec *channel, const cells_setting *setting);

/* Attaches the channel too. None of its messages may have the immediate 0, which marks a note. */
void cells_attach(epic_cells *self, epic_channel *channel, epic_transport *lower, uint32_t first_queue);

void cells_on_completion(epic_cells *self, const epic_completion *completion, uint64_t now);

/* Posts what the channel has sent, tokens, and the cells of paths that have stalled. */
void cells_advance(epic_cells *self, uint64_t now);

/* Whether some message has yet to be given to a path. */
bool cells_has_backlog(const epic_cells *self);

/* When cells_advance() next has work even if nothing completes. */
uint64_t cells_deadline(const epic_cells *self);

#endif
