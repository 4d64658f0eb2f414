/* Between the parts of flowcells. */
#ifndef EPIC_FLOWCELLS_PARTS_H
#define EPIC_FLOWCELLS_PARTS_H

#include "flowcells.h"
#include "roce.h"

#define EACH_PATH(path, self) for (flowcell_path *path = (self)->paths; path < (self)->paths + (self)->setting.paths; path++)

typedef enum {
    NOTE_JUMP = 1, /* The messages that follow on this path start at `number`, in flowcells of `count`. */
    NOTE_TOKEN,    /* All before `number` have arrived, `count` by this path, and there is room up to `limit`. */
    NOTE_ASK,      /* The sender has run into `limit`. */
    NOTE_PROBE,    /* Calls for a token. */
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

static inline flowcell *flowcell_at(const epic_flowcells *self, uint64_t index) { return &self->cells[index % self->flowcell_capacity]; }

/* Three round trips' worth. One path may have it all, or a settled flow would slow down whenever its ACKs are queued. */
static inline uint32_t flowcells_most_in_flight(const flowcell_setting *setting) { return 2 * setting->length; }

static inline void path_note_progress(flowcell_path *path, uint64_t now)
{
    path->last_progress = now;
    path->overtaken_at = EPIC_NEVER;
}

static inline bool path_is_waiting(const flowcell_path *path) { return path->completed < path->posted || path->confirmed < path->awaited; }
static inline uint64_t flowcells_wire_ns(const epic_flowcells *self, uint64_t messages)
{
    return (uint64_t)((double)messages * roce_wire_ns(self->mtu, self->setting.link_rate));
}

/* flowcells_timing.c */
/* Returns its round trip. */
uint64_t flowcells_time(epic_flowcells *self, const flowcell *cell, uint64_t token_sent_at, uint64_t now);
uint64_t flowcells_software_delay(const epic_flowcells *self);
double flowcells_planned_delay(const epic_flowcells *self);

/* flowcells_paths.c */
void flowcells_reward_path(epic_flowcells *self, const flowcell *cell, uint64_t round_trip);
uint32_t flowcells_next_length(const epic_flowcells *self);
/* For a flowcell of this length, or with 0 for a note. */
flowcell_path *flowcells_next_path(epic_flowcells *self, uint32_t length, uint64_t now);

/* flowcells_stalls.c */
void flowcells_on_answer(epic_flowcells *self, uint64_t posted_at, uint64_t now);
void flowcells_watch_paths(epic_flowcells *self, uint64_t now);
uint64_t flowcells_next_watch(const epic_flowcells *self);

#endif
