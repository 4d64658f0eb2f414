/* The software transport as a network, whichever way its frames go. */
#ifndef EPIC_SOFT_NETWORK_H
#define EPIC_SOFT_NETWORK_H

#include "network.h"
#include "soft_host.h"

#define FRAMES_PER_TURN 64

/* The first member of each kind. Its kind sets `readable`, `exchange`, `deadline` and `close`, which frees `host`. */
typedef struct soft_network {
    epic_network network;
    soft_host *host;
} soft_network;

/* Returns false for want of memory. */
bool soft_network_start(soft_network *self, const epic_group *group, uint32_t rank, const epic_options *options);

network_opener interface_network_open, local_network_open;

#endif
