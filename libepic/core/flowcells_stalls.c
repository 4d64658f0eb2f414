/* Finding the paths of flowcells that have died, and taking their flowcells back.
 *
 * Silence alone proves nothing, since the peer may be late. A path is blamed only once another has answered something
 * that was sent later. So no timeout of the queue pairs is waited for. */
#include "bytes.h"
#include "flowcells_parts.h"

#define MOST_DOUBLINGS 14
#define LONGEST_BACKOFF_NS 1000000000u

void flowcells_on_answer(epic_flowcells *self, uint64_t posted_at, uint64_t now)
{
    EACH_PATH(path, self)
        if (path_is_waiting(path) && path->last_progress <= posted_at)
            path->overtaken_at = smaller(path->overtaken_at, now);
}

/* If one path after another stalls, the fabric is slower than was planned: patience doubles. */
static uint64_t patience(const epic_flowcells *self)
{
    uint64_t least = flowcells_wire_ns(self, 2 * self->setting.length) + 4 * flowcells_software_delay(self);
    uint64_t usual = larger(least, self->mean_round_trip + 4 * self->variation);
    return larger(usual, smaller(usual << smaller(self->stalls, MOST_DOUBLINGS), LONGEST_BACKOFF_NS));
}

/* A late probe or token is no reason to probe. Where round trips are longer than planned, each would set off the next. */
static bool holds_up_flow(const flowcell_path *path) { return path->completed < path->needed_posts || path->confirmed < path->needed_count; }

typedef struct path_survey {
    uint64_t probe_at, set_aside_at;
    flowcell_path *most_overdue;
} path_survey;

static path_survey survey(const epic_flowcells *self)
{
    uint64_t silent_since = EPIC_NEVER;
    flowcell_path *overtaken = NULL;
    uint32_t usable = 0, idle = 0;
    EACH_PATH(path, self) {
        if (path->is_set_aside)
            continue;
        usable++;
        if (!path_is_waiting(path))
            idle++;
        else if (path->overtaken_at == EPIC_NEVER)
            silent_since = smaller(silent_since, holds_up_flow(path) ? path->last_progress : EPIC_NEVER);
        else if (!overtaken || path->overtaken_at < overtaken->overtaken_at)
            overtaken = path;
    }
    return (path_survey){idle && silent_since != EPIC_NEVER ? silent_since + 2 * patience(self) : EPIC_NEVER,
                         usable > 1 && overtaken ? overtaken->overtaken_at + patience(self) : EPIC_NEVER, overtaken};
}

static void probe_idle_paths(epic_flowcells *self, uint64_t now)
{
    EACH_PATH(path, self) {
        if (!path_is_waiting(path) && flowcells_post_note(self, path, (flowcell_note){.kind = NOTE_PROBE}, now)) {
            path->awaited = ++path->messages_out;
            path->probed_at = now;
        }
    }
}

/* Returns whether it had flowcells. */
static bool set_aside(epic_flowcells *self, flowcell_path *path)
{
    bool had_cells = false;
    path->is_set_aside = true;
    path->credit = 0;
    if (path == self->current)
        self->is_settled = false;
    self->has_asked = false;
    for (uint64_t index = self->first_cell; index < self->end_cell; index++) {
        flowcell *cell = flowcell_at(self, index);
        if (cell->path != path || (cell->next == cell->end && !cell->awaited))
            continue;
        self->in_flight -= cell->awaited ? cell->length : 0;
        *cell = (flowcell){.next = cell->end - cell->length, .end = cell->end, .length = cell->length};
        had_cells = true;
    }
    return had_cells;
}

void flowcells_watch_paths(epic_flowcells *self, uint64_t now)
{
    /* The queue pair of a path that was set aside keeps retrying. Once it has caught up, the path works again. */
    EACH_PATH(path, self)
        path->is_set_aside &= path_is_waiting(path);
    bool has_lost_cells = false;
    path_survey found;
    while (now >= (found = survey(self)).set_aside_at)
        has_lost_cells |= set_aside(self, found.most_overdue);
    self->stalls += has_lost_cells;
    /* A link carries many paths. Probes find the other dead ones before flowcells do. */
    if (has_lost_cells || now >= found.probe_at)
        probe_idle_paths(self, now);
}

uint64_t flowcells_next_watch(const epic_flowcells *self)
{
    path_survey found = survey(self);
    return smaller(found.probe_at, found.set_aside_at);
}
