/* Choosing each flowcell's path and length: short ones over all paths at first, and long ones on one path in the end.
 *
 * A token earns its path the next flowcell, so each path is fed as fast as it drains. Always taking the quickest path
 * would make all flows rush to the same link, a round trip late. */
#include "bytes.h"
#include "flowcells_parts.h"

/* Ratios of delays. */
#define SLOW 1.1       /* To the mean. Beyond it a path loses credit. */
#define UNQUEUED 1.25  /* To the planned one. */
#define REMEMBERED 4   /* Of a measurement's age to the planned delay. */

#define FULL_RATE 0.85
#define FULL_RATE_ALONE 0.97

/* In units of the setting's length. Trials are timed by a flow's age, so the flows of a ring make theirs together.
 * One that fails costs a ring about ten of these units. */
#define CALM_TO_SETTLE 4
#define FIRST_TRIAL 48
#define BETWEEN_TRIALS 2048
#define LONGEST_RUN 16

static uint32_t draw(epic_flowcells *self, uint32_t bound)
{
    self->random = self->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((self->random >> 32) * bound >> 32);
}

static void update_calm(epic_flowcells *self, const flowcell *cell, uint64_t round_trip)
{
    /* A flow that fills its own link waits there, which is no path's fault. */
    double wanted = (cell->is_settled ? FULL_RATE_ALONE : FULL_RATE) * (double)round_trip;
    bool has_full_rate = (double)flowcells_wire_ns(self, self->in_flight - (cell->is_settled ? cell->length : 0)) >= wanted;
    if (has_full_rate || (double)cell->path->delay <= UNQUEUED * flowcells_planned_delay(self))
        self->calm = (uint32_t)smaller(self->calm + cell->length, 2 * CALM_TO_SETTLE * self->setting.length);
    else
        self->calm -= (uint32_t)smaller(self->calm, cell->length);
}

/* If the plan was right, no two flows meet on their first paths. So every other trial is of those. */
static flowcell_path *path_on_trial(const epic_flowcells *self)
{
    return self->trials % 2 ? &self->paths[1 + self->trials / 2 % (self->setting.paths - 1)] : self->paths;
}

static void settle_or_spray(epic_flowcells *self)
{
    uint32_t length = self->setting.length, enough = CALM_TO_SETTLE * length;
    self->is_settled &= self->calm >= enough;
    if (self->assigned < (FIRST_TRIAL + (uint64_t)self->trials * BETWEEN_TRIALS) * length)
        return;
    flowcell_path *path = path_on_trial(self);
    self->trials++; /* Even if this one is not made, so that the flows of a ring stay in step. */
    if (self->is_settled || self->calm < enough || path->is_set_aside)
        return;
    self->is_settled = true;
    self->current = path;
    self->run = length;
    self->calm = enough + length / 4; /* Little patience, since two flows on one link halve a ring's rate. */
}

void flowcells_reward_path(epic_flowcells *self, const flowcell *cell, uint64_t round_trip)
{
    update_calm(self, cell, round_trip);
    settle_or_spray(self);
    double promised = self->in_flight - cell->length;
    EACH_PATH(path, self)
        promised += path->credit;
    bool is_leaving = !self->is_settled && cell->is_settled;
    if (is_leaving || promised >= self->allowance)
        return;
    double delay = (double)cell->path->delay, earned = cell->length;
    if (delay > SLOW * self->mean_delay)
        earned *= SLOW * self->mean_delay / delay;
    cell->path->credit += earned;
}

uint32_t flowcells_next_length(const epic_flowcells *self)
{
    uint32_t doublings = self->is_settled ? self->run / self->setting.length : 0;
    uint32_t length = (uint32_t)smaller(self->longest, (uint64_t)self->shortest << doublings);
    while (self->assigned % length)
        length /= 2;
    return length;
}

/* Null if none has any. */
static flowcell_path *path_with_most_credit(const epic_flowcells *self)
{
    flowcell_path *best = NULL;
    EACH_PATH(path, self)
        if (!path->is_set_aside && path->credit > (best ? best->credit : 0))
            best = path;
    return best;
}

static uint64_t expected_delay(const epic_flowcells *self, const flowcell_path *path, uint64_t now)
{
    if (path->probed_at != EPIC_NEVER)
        return EPIC_NEVER - 1;
    uint64_t planned = (uint64_t)flowcells_planned_delay(self);
    bool is_known = path->timed_at && now - path->timed_at < REMEMBERED * planned;
    return (is_known ? path->delay : planned) + flowcells_wire_ns(self, path->messages_out - smaller(path->messages_out, path->confirmed));
}

/* The last path is never set aside, so there is one. */
static flowcell_path *quickest_path(epic_flowcells *self, uint64_t now)
{
    flowcell_path *best = self->current;
    uint64_t least = EPIC_NEVER;
    for (uint32_t first = draw(self, self->setting.paths), i = 0; i < self->setting.paths; i++) {
        flowcell_path *path = &self->paths[(first + i) % self->setting.paths];
        uint64_t delay = expected_delay(self, path, now);
        if (!path->is_set_aside && delay < least) {
            least = delay;
            best = path;
        }
    }
    return best;
}

flowcell_path *flowcells_next_path(epic_flowcells *self, uint32_t length, uint64_t now)
{
    if (!length)
        return quickest_path(self, now);
    if (self->end_cell <= self->setting.paths && !self->paths[self->end_cell - 1].posted)
        return &self->paths[self->end_cell - 1];
    if (self->is_settled) {
        self->current->credit = 0;
        self->run = (uint32_t)smaller(self->run + length, LONGEST_RUN * self->setting.length);
        return self->current;
    }
    flowcell_path *path = path_with_most_credit(self);
    if (path)
        path->credit -= length;
    return self->current = path ? path : quickest_path(self, now);
}
