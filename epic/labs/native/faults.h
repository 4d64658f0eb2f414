/* What a bad link does to frames, in the simulator and in Mininet alike. */
#ifndef LAB_FAULTS_H
#define LAB_FAULTS_H

#include "events.h"

/* Chances for each frame on each link. */
typedef struct lab_faults {
    double loss, reorder, duplicate;
    uint64_t seed;
    double corrupt, burst, late;
} lab_faults;

/* One direction of a link. It draws its own numbers, so traffic elsewhere does not change its faults. */
typedef struct faulty_link {
    lab_faults faults;
    uint64_t random;
    uint64_t longest_hold; /* Of a reordered or duplicated frame, in the event queue's unit of time. */
    uint32_t node, port;   /* The far end. */
    uint32_t burst_left;   /* Frames that the current burst has yet to take. */
} faulty_link;

/* `own_loss` is the link's loss in the fabric, which adds to that of `faults`. */
faulty_link faulty_link_to(uint32_t node, uint32_t port, const lab_faults *faults, double own_loss, uint64_t longest_hold);

static inline bool faulty_link_is_faultless(const faulty_link *link)
{
    const lab_faults *faults = &link->faults;
    return !(faults->loss || faults->reorder || faults->duplicate || faults->corrupt || faults->burst || faults->late);
}

/* Queues the frame's arrivals at the far end: none, one, or with copies. */
void faulty_link_carry(faulty_link *link, event_queue *queue, uint64_t arrival, const uint8_t *frame, size_t length);

#endif
