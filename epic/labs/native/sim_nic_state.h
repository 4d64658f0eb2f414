/* State shared by the simulated NIC's hardware and the software that drives it. */
#ifndef LAB_SIM_NIC_STATE_H
#define LAB_SIM_NIC_STATE_H

#include "roce.h"
#include "sim_nic.h"

#define NIC_PLEA_BYTES 4

typedef struct nic_send {
    epic_send send;
    uint32_t first_psn, packets;
} nic_send;

typedef struct nic_buffer {
    uint8_t *data;
    uint32_t capacity;
} nic_buffer;

/* What a reset forgets. PSNs are kept unmasked. */
typedef struct nic_hardware {
    uint64_t ready_at;    /* Until then it neither sends nor receives. */
    uint64_t sent_before; /* The sends that had completed when it was connected, which MSNs do not count. */
    uint32_t unacked_psn, next_psn;
    uint32_t burst;       /* Packets since it last paused. */
    uint32_t timeouts;    /* In a row. */
    bool is_pausing, peer_is_not_ready;
    uint64_t deadline;
    uint32_t expected_psn, msn, offset;
    bool gap_reported;
    uint8_t reply;        /* The syndrome that is owed, or 0. */
} nic_hardware;

/* As in verbs/pair_search.c. */
typedef struct nic_search {
    uint32_t path;
    bool is_on, is_peers_turn;
    uint8_t turn, turn_obeyed;
    uint64_t progress, quiet_since;
} nic_search;

typedef struct nic_pair {
    epic_queue_spec spec;
    uint32_t index, path_mtu;
    uint64_t timeout_ns;
    bool is_closed, peer_is_nic;
    nic_send *sends;
    nic_buffer *buffers;
    uint64_t sends_posted, sends_completed, buffers_posted, buffers_filled;
    uint32_t free_psn, unsent_psn; /* The first that no send has, and that was never sent. */
    uint32_t message_psn;          /* Where the message that is to fill the next buffer starts. */
    nic_hardware hardware;
    nic_search search;
} nic_pair;

struct sim_nic {
    epic_transport transport;
    nic_settings settings;
    epic_counters *counters;
    nic_counters *own_counters;
    epic_rank *rank;
    uint64_t now, completed, polled, progress;
    uint32_t pair_count, turn, next_pleading, completion_capacity;
    nic_pair *pairs;
    epic_completion *completions;
};

static inline nic_send *nic_send_at(const nic_pair *pair, uint64_t number) { return &pair->sends[number % pair->spec.send_depth]; }

void nic_complete(sim_nic *nic, const nic_pair *pair, epic_event event, uint32_t length, uint32_t immediate);
void nic_complete_send(sim_nic *nic, nic_pair *pair);
void nic_on_giving_up(sim_nic *nic, nic_pair *pair);

/* The hardware's side of a reliable connection. */
void nic_on_packet(sim_nic *nic, nic_pair *pair, const roce_packet *packet);
bool nic_next_reply(nic_pair *pair, roce_packet *packet);
bool nic_next_request(sim_nic *nic, nic_pair *pair, roce_packet *packet);

#endif
