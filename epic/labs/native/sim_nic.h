/* A rank on a simulated RoCE NIC, which is as awkward as a real one may be. See "A simulated NIC" in
 * docs/design/campaigns.md. It shares no connection logic with the software transport, so each judges the other. */
#ifndef LAB_SIM_NIC_H
#define LAB_SIM_NIC_H

#include "rank.h"

typedef struct nic_settings {
    uint64_t timeout_ns;       /* Its shortest. */
    uint32_t pauses_after;     /* So many packets, until they are acknowledged; 0 for never. */
    uint32_t completes_by_msn; /* 1 if a send completes only once an ACK's MSN covers it too. */
} nic_settings;

typedef struct nic_counters {
    uint64_t duplicates;    /* Packets that came again. */
    uint64_t not_ready;     /* NAKs that it sent for want of a buffer. */
    uint64_t false_msns;    /* In ACKs and NAKs that came. */
    uint64_t reconnections;
} nic_counters;

typedef struct sim_nic sim_nic;

/* Release it with free(). */
sim_nic *nic_create(const epic_group *group, uint32_t rank, const epic_options *options, const nic_settings *settings,
                    epic_counters *counters, nic_counters *own_counters);
epic_rank *nic_rank(sim_nic *nic);

/* These are as a soft_host's. */
void nic_receive(sim_nic *nic, const uint8_t *frame, size_t length, uint64_t now);
size_t nic_transmit(sim_nic *nic, uint8_t *frame, uint64_t now);
uint64_t nic_deadline(const sim_nic *nic);

#endif
