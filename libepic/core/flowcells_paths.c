/* Choosing each flowcell's path and length: short ones over all paths at first, and long ones on one path in the end.
 *
 * A token earns its path the next flowcell, so each path is fed as fast as it drains. Always taking the quickest path
 * would make all flows rush to the same link, a round trip late. */
#include "bytes.h"
#include "flowcells_parts.h"

/* Ratios of delays. */
#define SLOW 1.1       /* To the mean. Beyond it a path loses credit. */
#define UNQUEUED 1.25  /* To the planned one. */
#define AS_GOOD 1.3    /* Of the favourite to a path that gives it credit. */
#define FAR_WORSE 1.5  /* Of the favourite to a path that replaces it. */
#define REMEMBERED 4   /* Of a measurement's age to the planned delay. */

#define FULL_RATE 0.85
#define FULL_RATE_ALONE 0.97
#define SETTLING_SHARE 0.1

/* In units of the setting's length. Looking for a path of its own costs a flow some rate, and there may be none. So flows
 * try only in an eighth of each period, which the flows of a ring reach together. */
#define CALM_TO_SETTLE 4
#define LONG_FLOW 48
#define FIRST_SEARCH 256
#define SETTLING_PERIOD 2048
#define LONGEST_RUN 16

static uint32_t draw(epic_flowcells *self, uint32_t bound)
{
    self->random = self->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((self->random >> 32) * bound >> 32);
}

static bool may_settle(const epic_flowcells *self)
{
    uint64_t age = self->assigned / self->setting.length;
    if (!self->has_tried_plan)
        return age >= LONG_FLOW;
    return flowcells_is_settled(self) || (age >= FIRST_SEARCH && (age - FIRST_SEARCH) % SETTLING_PERIOD < SETTLING_PERIOD / 8);
}

static void choose_favourite(epic_flowcells *self, const flowcell *cell, uint64_t round_trip)
{
    flowcell_path *path = cell->path;
    uint32_t enough = CALM_TO_SETTLE * self->setting.length;
    /* A flow that fills its own link waits there, which is no path's fault. */
    double wanted = (cell->is_settled ? FULL_RATE_ALONE : FULL_RATE) * (double)round_trip;
    bool has_full_rate = (double)flowcells_wire_ns(self, self->in_flight - (cell->is_settled ? cell->length : 0)) >= wanted;
    if (has_full_rate || (double)path->delay <= UNQUEUED * flowcells_planned_delay(self))
        self->calm = (uint32_t)smaller(self->calm + cell->length, 2 * enough);
    else
        self->calm -= (uint32_t)smaller(self->calm, cell->length);
    if (self->calm < enough || !may_settle(self)) {
        self->favourite = NULL;
    } else if (!self->has_tried_plan) {
        /* If the plan was right, no two flows meet on their first paths. So all try those at once, with little patience. */
        if (!self->paths->is_set_aside) {
            self->favourite = self->current = self->paths;
            self->run = self->setting.length;
        }
        self->calm = enough + self->setting.length;
        self->has_tried_plan = true;
    } else if (!self->favourite || (!flowcells_is_settled(self) && (double)self->favourite->delay > FAR_WORSE * (double)path->delay)) {
        self->favourite = path;
    }
}

void flowcells_reward_path(epic_flowcells *self, const flowcell *cell, uint64_t round_trip)
{
    choose_favourite(self, cell, round_trip);
    double promised = self->in_flight - cell->length;
    EACH_PATH(path, self)
        promised += path->credit;
    bool is_leaving = !self->favourite && cell->is_settled;
    if (is_leaving || promised >= self->allowance)
        return;
    double delay = (double)cell->path->delay, earned = cell->length;
    if (delay > SLOW * self->mean_delay)
        earned *= SLOW * self->mean_delay / delay;
    if (self->favourite && (double)self->favourite->delay <= AS_GOOD * delay) {
        self->favourite->credit += SETTLING_SHARE * earned;
        earned -= SETTLING_SHARE * earned;
    }
    cell->path->credit += earned;
}

uint32_t flowcells_next_length(const epic_flowcells *self)
{
    uint32_t doublings = flowcells_is_settled(self) ? self->run / self->setting.length : 0;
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
    flowcell_path *path = self->current;
    if (flowcells_is_settled(self))
        path->credit = 0;
    else if ((path = path_with_most_credit(self)))
        path->credit -= length;
    else
        path = quickest_path(self, now);
    self->run = path == self->current ? (uint32_t)smaller(self->run + length, LONGEST_RUN * self->setting.length) : 0;
    return self->current = path;
}
