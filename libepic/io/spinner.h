/* Looking for frames again and again before sleeping. Being woken costs more than a short wait, and whoever wakes for
 * each frame never gets a batch. */
#ifndef EPIC_SPINNER_H
#define EPIC_SPINNER_H

#include <sched.h>

#include "packet_port.h"

#define SPIN_NS 1000000u
#define HANDED_OVER_NS 1500u /* Yielding takes less if nobody else wants the core. */
#define CROWDED_NS 2500000u
#define SPIN_PAUSE_NS 100000000u

typedef struct spinner {
    uint64_t last_work, paused_until, last_handover;
} spinner;

/* Lets others run, and returns true; or returns false if it is time to sleep. */
static inline bool spin(spinner *self, uint64_t now)
{
    if (now - self->last_work > SPIN_NS || now < self->paused_until)
        return false;
    sched_yield();
    /* A busy program keeps what it is given for a whole time slice, whereas it would make way for a sleeper that wakes. */
    uint64_t after = monotonic_ns();
    if (after - now > CROWDED_NS)
        self->paused_until = now + SPIN_PAUSE_NS;
    if (after - now > HANDED_OVER_NS)
        self->last_handover = after;
    return true;
}

/* Whether another thread has lately taken the core. Linux gives those that yield their fair share all the same, so in a
 * long call they would starve the very thread that they wait for. */
static inline bool spinner_shares_core(const spinner *self, uint64_t now) { return now - self->last_handover < SPIN_PAUSE_NS; }

#endif
