/* A connection's round trips, measured on one packet at a time, and the timeout that they call for (as in RFC 6298). */
#ifndef EPIC_ROUND_TRIPS_H
#define EPIC_ROUND_TRIPS_H

#include <stdbool.h>

#include "bytes.h"

typedef struct round_trips {
    uint64_t mean, deviation, sent_at;
    uint32_t timed_psn;
    bool is_timing;
} round_trips;

static inline uint64_t round_trips_timeout(const round_trips *self) { return self->mean + 4 * self->deviation; }

static inline void round_trips_on_first_send(round_trips *self, uint32_t psn, uint64_t now)
{
    if (self->is_timing)
        return;
    self->is_timing = true;
    self->timed_psn = psn;
    self->sent_at = now;
}

static inline void round_trips_stop_timing(round_trips *self)
{
    self->is_timing = false;
    self->timed_psn = 0;
    self->sent_at = 0;
}

/* Everything before `psn` has been acknowledged. A rank that is minutes late counts only as `longest`. */
static inline void round_trips_on_ack(round_trips *self, uint32_t psn, uint64_t now, uint64_t longest)
{
    if (!self->is_timing || (int32_t)(psn - self->timed_psn) <= 0)
        return;
    uint64_t sample = smaller(now - self->sent_at, longest), error = larger(sample, self->mean) - smaller(sample, self->mean);
    self->deviation = (3 * self->deviation + error) / 4;
    self->mean = (7 * self->mean + sample) / 8;
    round_trips_stop_timing(self);
}

/* Ranks in lock step wait for each other's resends, and would otherwise lengthen each other's timeouts without end. */
static inline void round_trips_on_loss(round_trips *self)
{
    self->mean /= 2;
    self->deviation /= 2;
    round_trips_stop_timing(self);
}

#endif
