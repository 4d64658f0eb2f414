/* Between the parts of flowcells. */
#ifndef EPIC_CELLS_PARTS_H
#define EPIC_CELLS_PARTS_H

#include "cells.h"

#define EACH_PATH(path, self) for (cells_path *path = (self)->paths; path < (self)->paths + (self)->setting.paths; path++)

typedef enum {
    NOTE_JUMP = 1, /* The messages that follow on this path start at `number`. */
    NOTE_TOKEN,    /* All before `number` have arrived, `count` by this path, and there is room up to `limit`. */
    NOTE_ASK,      /* The sender has run into `limit`. */
} note_kind;

typedef struct cells_note {
    uint64_t kind, number, limit, count;
    uint64_t sent_at; /* By its sender's clock. Posting sets it. */
} cells_note;

/* These two return false if the path's queue is full. */
bool cells_post(epic_cells *self, cells_path *path, const cells_message *message, uint64_t now);
bool cells_post_note(epic_cells *self, cells_path *path, cells_note note, uint64_t now);

void cells_send(epic_cells *self, uint64_t now);
void cells_on_token(epic_cells *self, cells_path *path, const cells_note *token, uint64_t now);

static inline bool path_is_waiting(const cells_path *path) { return path->completed < path->posted || path->confirmed < path->awaited; }
void path_note_token(epic_cells *self, cells_path *path, uint64_t departure, uint64_t token_sent_at, uint64_t now);
uint64_t path_stall_time(const epic_cells *self, const cells_path *path);
cells_path *path_for_next_cell(epic_cells *self, uint64_t now);

#endif
