/* Timing the paths of flowcells, and choosing among them. */
#include "bytes.h"
#include "cells_parts.h"
#include "roce.h"

#define RESENDS_BEFORE_STALL 3 /* A lost packet is the queue pair's own business. */
#define CELLS_REMEMBERED 32

void path_note_delay(cells_path *path, uint64_t delay, uint64_t now)
{
    if (!path->timed_at)
        path->mean_delay = delay;
    path->delay_variation = (3 * path->delay_variation + larger(delay, path->mean_delay) - smaller(delay, path->mean_delay)) / 4;
    path->mean_delay = (7 * path->mean_delay + delay) / 8;
    path->delay = delay;
    path->timed_at = now;
}

uint64_t path_stall_time(const epic_cells *self, const cells_path *path)
{
    return path->last_progress + larger(RESENDS_BEFORE_STALL * self->retransmit_ns, path->mean_delay + 2 * path->delay_variation);
}

static uint32_t draw(epic_cells *self, uint32_t bound)
{
    self->random = self->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((self->random >> 32) * bound >> 32);
}

/* A cell lasts one and a half round trips of an idle path. Software adds delays that are no path's fault. */
static uint64_t tolerable_delay(const epic_cells *self)
{
    return (uint64_t)(self->setting.length * roce_wire_ns(self->mtu, self->setting.link_rate)) + self->setting.min_retransmit_ns / 8;
}

/* A path that has not been timed lately is worth trying, but less than one that is known to be good. */
static uint64_t expected_delay(const cells_path *path, uint64_t tolerable, uint64_t now)
{
    return path->timed_at && now - path->timed_at < CELLS_REMEMBERED * tolerable ? path->delay : tolerable;
}

/* Cells stay on a path while it is quick. Of two flows that collide, only one should leave, so each tosses a coin. */
cells_path *path_for_next_cell(epic_cells *self, uint64_t now)
{
    uint64_t tolerable = tolerable_delay(self);
    uint64_t least = self->current->is_set_aside ? EPIC_NEVER : expected_delay(self->current, tolerable, now);
    if (least != EPIC_NEVER && (least <= tolerable || draw(self, 2)))
        return self->current;
    for (uint32_t first = draw(self, self->setting.paths), i = 0; i < self->setting.paths; i++) {
        cells_path *path = &self->paths[(first + i) % self->setting.paths];
        uint64_t delay = expected_delay(path, tolerable, now);
        if (!path->is_set_aside && delay < least) {
            least = delay;
            self->current = path;
        }
    }
    return self->current;
}
