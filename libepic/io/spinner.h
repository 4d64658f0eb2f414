/* Looking for frames again and again before sleeping. Being woken costs more than a short wait, and whoever wakes for
 * each frame never gets a batch. */
#ifndef EPIC_SPINNER_H
#define EPIC_SPINNER_H

#include <sched.h>

#include "packet_port.h"

#define SPIN_NS 1000000u
#define CROWDED_NS 2500000u
#define SPIN_PAUSE_NS 100000000u

typedef struct spinner {
    uint64_t last_work, paused_until;
} spinner;

/* Lets others run, and returns true; or returns false if it is time to sleep. */
static inline bool spin(spinner *self, uint64_t now)
{
    if (now - self->last_work > SPIN_NS || now < self->paused_until)
        return false;
    sched_yield();
    /* A busy program keeps what it is given for a whole time slice, whereas it would make way for a sleeper that wakes. */
    if (monotonic_ns() - now > CROWDED_NS)
        self->paused_until = now + SPIN_PAUSE_NS;
    return true;
}

#endif
