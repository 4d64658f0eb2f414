/* Timing flowcells by their tokens, and how many messages that allows in flight. */
#include "bytes.h"
#include "flowcells_parts.h"

#define SOFTWARE_DELAY_NS 1000000u
#define CLOCK_DRIFT_SHIFT 12 /* 244 parts in a million. */
#define FEWEST_QUEUED 3
#define QUEUED_PER_MOVING 1.5
#define QUEUED_AT_FULL_RATE 32 /* With half as many, links that a ring needs all of run dry. */
#define GAIN 0.5

/* Software adds delays that are no path's fault, which the floor under its timeouts reflects. */
uint64_t flowcells_software_delay(const epic_flowcells *self) { return smaller(self->setting.min_retransmit_ns / 16, SOFTWARE_DELAY_NS); }

/* A round trip without queues. */
double flowcells_planned_delay(const epic_flowcells *self)
{
    return (double)flowcells_wire_ns(self, self->setting.length) / 1.5 + (double)flowcells_software_delay(self);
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

/* A flow with a small share of a link keeps fewer. Many flows would otherwise fill a switch's buffer between them, and its
 * pauses would hold up flows that are bound elsewhere. */
static double messages_to_queue(const epic_flowcells *self, double moving)
{
    double most = (double)larger(smaller(QUEUED_AT_FULL_RATE, self->setting.length), self->setting.length / 4);
    double wanted = FEWEST_QUEUED + QUEUED_PER_MOVING * moving;
    return wanted < most ? wanted : most;
}

/* DCQCN slows each queue pair alone, and so hardly slows a flow that has many. As in FAST TCP, the allowance tends to
 * where the flow has a given number of messages in queues. */
static void adjust_allowance(epic_flowcells *self, uint32_t messages, uint64_t delay)
{
    double planned = flowcells_planned_delay(self);
    double moving_share = 2 * (double)delay > planned ? planned / (double)delay : 2;
    double queued = messages_to_queue(self, moving_share * self->allowance);
    double change = GAIN * messages * (moving_share + queued / self->allowance - 1);
    /* An allowance that is not used has not been tested. */
    if (change < 0 || 2 * self->in_flight >= self->allowance)
        self->allowance += change;
    if (self->allowance < 1)
        self->allowance = 1;
    if (self->allowance > flowcells_most_in_flight(&self->setting))
        self->allowance = flowcells_most_in_flight(&self->setting);
}

uint64_t flowcells_time(epic_flowcells *self, const flowcell *cell, uint64_t token_sent_at, uint64_t now)
{
    uint64_t round_trip = now - smaller(now, cell->departure);
    uint64_t delay = round_trip - smaller(round_trip, wait_on_the_way_back(self, token_sent_at, now));
    if (!self->mean_round_trip) {
        self->mean_round_trip = round_trip;
        self->mean_delay = (double)delay;
    }
    uint64_t deviation = larger(round_trip, self->mean_round_trip) - smaller(round_trip, self->mean_round_trip);
    self->variation = (7 * self->variation + deviation) / 8;
    self->mean_round_trip = (7 * self->mean_round_trip + round_trip) / 8;
    self->mean_delay += ((double)delay - self->mean_delay) * cell->length / (self->setting.length + cell->length);
    self->stalls = 0;
    cell->path->delay = delay;
    cell->path->timed_at = now;
    adjust_allowance(self, cell->length, delay);
    return round_trip;
}
