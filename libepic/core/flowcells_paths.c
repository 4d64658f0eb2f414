/* Timing the paths of flowcells, and choosing among them. */
#include "bytes.h"
#include "flowcells_parts.h"
#include "roce.h"

#define RESENDS_BEFORE_STALL 3 /* A lost packet is the queue pair's own business. */
#define MOST_DOUBLINGS 14
#define LONGEST_BACKOFF_NS 1000000000u
#define SOFTWARE_DELAY_NS 1000000u
#define MOST_TRUST 8
#define DELAYS_REMEMBERED 32
#define CLOCK_DRIFT_SHIFT 12 /* 244 parts in a million. */

static uint32_t draw(epic_flowcells *self, uint32_t bound)
{
    self->random = self->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((self->random >> 32) * bound >> 32);
}

/* Alone on a path, a flow's round trip lasts at most one cell; shared with another, nearly two. Software
 * adds delays that are no path's fault, which the floor under its timeouts reflects. */
static uint64_t tolerable_delay(const epic_flowcells *self)
{
    double flowcell_ns = self->setting.length * roce_wire_ns(self->mtu, self->setting.link_rate);
    return (uint64_t)(1.25 * flowcell_ns) + smaller(self->setting.min_retransmit_ns / 16, SOFTWARE_DELAY_NS);
}

/* How much longer than the quickest this token took. The two hosts' clocks differ by a constant, which cancels. */
static uint64_t wait_on_the_way_back(epic_flowcells *self, uint64_t sent_at, uint64_t now)
{
    int64_t way_back = (int64_t)(now - sent_at);
    int64_t quickest = (int64_t)((uint64_t)self->quickest_way_back + ((now - self->quickest_at) >> CLOCK_DRIFT_SHIFT));
    if (self->quickest_at && way_back > quickest)
        return (uint64_t)way_back - (uint64_t)quickest;
    self->quickest_way_back = way_back;
    self->quickest_at = now;
    return 0;
}

/* Of two flows that collide only one should leave: the newcomer, whose path has earned no trust yet. */
static void judge_current_path(epic_flowcells *self)
{
    if (self->current->delay <= tolerable_delay(self))
        self->trust += self->trust < MOST_TRUST;
    else if (self->trust)
        self->trust /= 2;
    else
        self->is_leaving = true;
}

void path_note_token(epic_flowcells *self, flowcell_path *path, uint64_t departure, uint64_t token_sent_at, uint64_t now)
{
    uint64_t round_trip = now - smaller(now, departure);
    if (!path->timed_at)
        path->mean_round_trip = round_trip;
    uint64_t deviation = larger(round_trip, path->mean_round_trip) - smaller(round_trip, path->mean_round_trip);
    path->variation = (3 * path->variation + deviation) / 4;
    path->mean_round_trip = (7 * path->mean_round_trip + round_trip) / 8;
    path->delay = round_trip - smaller(round_trip, wait_on_the_way_back(self, token_sent_at, now));
    path->timed_at = now;
    self->last_round_trip = round_trip;
    self->stalls = 0;
    if (path == self->current)
        judge_current_path(self);
}

/* If one path after another stalls, the fabric is slower than was planned or the peer is away: patience doubles. */
uint64_t path_stall_time(const epic_flowcells *self, const flowcell_path *path)
{
    uint64_t expected = path->timed_at ? path->mean_round_trip + 2 * path->variation : 2 * self->last_round_trip;
    uint64_t patience = larger(RESENDS_BEFORE_STALL * self->retransmit_ns, expected);
    return path->last_progress + larger(patience, smaller(patience << smaller(self->stalls, MOST_DOUBLINGS), LONGEST_BACKOFF_NS));
}

/* A path that has not been timed lately is worth trying, but less than one that is known to be good. */
static uint64_t expected_delay(const flowcell_path *path, uint64_t tolerable, uint64_t now)
{
    return path->timed_at && now - path->timed_at < DELAYS_REMEMBERED * tolerable ? path->delay : tolerable;
}

flowcell_path *path_for_next_flowcell(epic_flowcells *self, uint64_t now)
{
    if (!self->is_leaving && !self->current->is_set_aside)
        return self->current;
    uint64_t tolerable = tolerable_delay(self), least = self->current->is_set_aside ? EPIC_NEVER : self->current->delay;
    for (uint32_t first = draw(self, self->setting.paths), i = 0; i < self->setting.paths; i++) {
        flowcell_path *path = &self->paths[(first + i) % self->setting.paths];
        uint64_t delay = expected_delay(path, tolerable, now);
        if (!path->is_set_aside && delay < least) {
            least = delay;
            self->current = path;
        }
    }
    self->is_leaving = false;
    self->trust = 0;
    return self->current;
}
