/* Between the parts of flowcells. */
#ifndef EPIC_FLOWCELLS_PARTS_H
#define EPIC_FLOWCELLS_PARTS_H

#include "flowcells.h"

#define EACH_PATH(path, self) for (flowcell_path *path = (self)->paths; path < (self)->paths + (self)->setting.paths; path++)

typedef enum {
    NOTE_JUMP = 1, /* The messages that follow on this path start at `number`. */
    NOTE_TOKEN,    /* All before `number` have arrived, `count` by this path, and there is room up to `limit`. */
    NOTE_ASK,      /* The sender has run into `limit`. */
} note_kind;

typedef struct flowcell_note {
    uint64_t kind, number, limit, count;
    uint64_t sent_at; /* By its sender's clock. Posting sets it. */
} flowcell_note;

/* These two return false if the path's queue is full. */
bool flowcells_post(epic_flowcells *self, flowcell_path *path, const flowcell_message *message, uint64_t now);
bool flowcells_post_note(epic_flowcells *self, flowcell_path *path, flowcell_note note, uint64_t now);

void flowcells_send(epic_flowcells *self, uint64_t now);
void flowcells_on_token(epic_flowcells *self, flowcell_path *path, const flowcell_note *token, uint64_t now);

static inline bool path_is_waiting(const flowcell_path *path) { return path->completed < path->posted || path->confirmed < path->awaited; }
void path_note_token(epic_flowcells *self, flowcell_path *path, uint64_t departure, uint64_t token_sent_at, uint64_t now);
uint64_t path_stall_time(const epic_flowcells *self, const flowcell_path *path);
flowcell_path *path_for_next_flowcell(epic_flowcells *self, uint64_t now);

#endif
