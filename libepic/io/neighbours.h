/* The MACs of the peers in an endpoint's own subnet, for a switch that may bridge between them and not route. */
#ifndef EPIC_NEIGHBOURS_H
#define EPIC_NEIGHBOURS_H

#include "interface.h"

#define NEIGHBOUR_SLOTS 1024

typedef struct neighbour {
    uint32_t address;
    uint64_t mac; /* 0 until it is known. */
    uint64_t next_question_ns;
} neighbour;

typedef struct neighbours {
    uint32_t subnet_mask; /* 0 if every frame goes to the gateway. */
    neighbour slots[NEIGHBOUR_SLOTS];
} neighbours;

/* Gives a frame of IPv4 its destination's MAC, if that is in the subnet and known. It never waits: meanwhile frames
 * keep the gateway's, and are resent if that loses them. */
void neighbours_address(neighbours *self, const host_interface *interface, uint8_t *frame, uint64_t now);

#endif
