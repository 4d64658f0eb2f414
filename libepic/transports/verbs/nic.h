/* What a rank holds on its NIC before it knows its group. */
#ifndef EPIC_NIC_H
#define EPIC_NIC_H

#include <infiniband/verbs.h>

#include "epic_verbs.h"
#include "network.h"

struct epic_verbs {
    pid_t owner;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *events;
    struct ibv_cq *completions;
    struct ibv_qp *pairs[EPIC_VERBS_QPNS];
    uint32_t address;
    uint32_t depth; /* Of every send and receive queue. */
    uint32_t inline_bytes; /* A send of up to so many goes to the NIC with its work request. */
    uint32_t mtu;   /* The largest path MTU, in bytes. */
    uint8_t port, traffic_class, gid_index;
    uint8_t least_timeout_code; /* The NIC may wait this long, whatever a queue pair's timeout is. */
    bool is_spent; /* It failed, or a communicator has had it. */
    bool ends_with_network; /* Nobody else holds it, so closing its network destroys it. */
    epic_verbs *next_reserved;
    char error[NETWORK_ERROR_SIZE];
};

/* The queue pair with this number, or null. */
struct ibv_qp *nic_find_pair(const epic_verbs *nic, uint32_t qpn);

struct ibv_ah_attr nic_path_to(const epic_verbs *nic, uint32_t address, uint32_t source_port, bool is_datagram);

/* Its context is the `epic_verbs`. */
network_opener verbs_network_open;

#endif
