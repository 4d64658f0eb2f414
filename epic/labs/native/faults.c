#include "faults.h"

#include <string.h>

#define LONGEST_BURST 16
#define LATE_DOUBLINGS 12
#define LONGEST_FRAME 16384

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

static bool happens(faulty_link *link, double chance)
{
    return chance > 0 && (double)(next_random(&link->random) >> 11) * 0x1p-53 < chance;
}

static uint64_t hold(faulty_link *link) { return 1 + next_random(&link->random) % link->longest_hold; }

faulty_link faulty_link_to(uint32_t node, uint32_t port, const lab_faults *faults, double own_loss, uint64_t longest_hold)
{
    uint64_t seed = faults->seed, place = next_random(&seed) ^ ((uint64_t)node << 16 | port);
    faulty_link link = {*faults, next_random(&place), longest_hold + 1, node, port, 0};
    link.faults.loss = 1 - (1 - faults->loss) * (1 - own_loss);
    return link;
}

static bool is_lost(faulty_link *link)
{
    if (!link->burst_left && happens(link, link->faults.burst))
        link->burst_left = 1 + (uint32_t)(next_random(&link->random) % LONGEST_BURST);
    if (!link->burst_left)
        return happens(link, link->faults.loss);
    link->burst_left--;
    return true;
}

void faulty_link_carry(faulty_link *link, event_queue *queue, uint64_t arrival, const uint8_t *frame, size_t length)
{
    uint8_t damaged[LONGEST_FRAME];
    if (is_lost(link))
        return;
    if (happens(link, link->faults.corrupt) && length && length <= sizeof damaged) {
        uint64_t bit = next_random(&link->random) % (8 * length);
        frame = memcpy(damaged, frame, length);
        damaged[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    uint64_t delay = happens(link, link->faults.reorder) ? hold(link) : 0;
    events_add(queue, arrival + delay, link->node, link->port, frame, length);
    if (happens(link, link->faults.duplicate))
        events_add(queue, arrival + hold(link), link->node, link->port, frame, length);
    if (happens(link, link->faults.late)) {
        /* Each order of magnitude alike, so that some land in the next window and some many calls later. */
        unsigned doublings = 1 + (unsigned)(next_random(&link->random) % LATE_DOUBLINGS);
        events_add(queue, arrival + (hold(link) << doublings), link->node, link->port, frame, length);
    }
}
