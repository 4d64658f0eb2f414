/* A sender's rate under DCQCN. It has no timer: whoever asks brings the time, and it catches up. */
#ifndef EPIC_DCQCN_H
#define EPIC_DCQCN_H

#include <stdbool.h>
#include <stdint.h>

/* All zeros is a connection that has met no congestion lately, and sends at the link's rate. */
typedef struct dcqcn {
    double rate, target; /* As shares of the link's. */
    double alpha;        /* How often recent periods brought a notification. */
    uint64_t last_cut, next_period, next_send;
    uint32_t calm_periods;
} dcqcn;

/* The least time between two notifications, between two cuts, and between two increases. */
uint64_t dcqcn_period_ns(uint64_t link_rate);

static inline bool dcqcn_is_limiting(const dcqcn *self) { return self->rate > 0 && self->rate < 1; }

/* Both are 1 in plain DCQCN. */
typedef struct dcqcn_temper {
    double depth, first_alpha;
} dcqcn_temper;

/* Returns whether the rate was cut. */
bool dcqcn_on_congestion(dcqcn *self, dcqcn_temper temper, uint64_t link_rate, uint64_t now);

/* Accounts for a packet, and moves `next_send`. */
void dcqcn_on_send(dcqcn *self, uint64_t link_rate, uint32_t payload, uint64_t now);

#endif
