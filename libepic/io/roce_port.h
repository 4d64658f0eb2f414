/* The packet port on which one rank of one group, or any other RoCE endpoint, meets the network. */
#ifndef EPIC_ROCE_PORT_H
#define EPIC_ROCE_PORT_H

#include <stdbool.h>

#include "epic.h"
#include "interface.h"
#include "neighbours.h"
#include "packet_port.h"
#include "tables.h"

#define GROUP_QPN_MASK (0xFFFFFFu >> WIRE_GROUP_QPN_SHIFT << WIRE_GROUP_QPN_SHIFT) /* The bits that all queue pairs of a group share. */

typedef struct roce_port {
    packet_port frames;
    int udp_sink;
    host_interface interface;
    uint32_t mtu_needed;
    uint64_t mac, gateway_mac; /* For the frames that are sent on it; see softrc_set_macs(). */
    neighbours neighbours;
} roce_port;

/* What the plan says of an endpoint. */
typedef struct roce_endpoint {
    const char *owner;         /* What errors call it. */
    uint32_t address, gateway; /* As in epic_member. */
    uint64_t mac, gateway_mac;
    uint32_t mtu_needed, slots;
    uint64_t timeout_ns; /* For the gateway to answer. It gets 10 s at most. */
    uint32_t subnet_mask; /* As in epic_member. */
} roce_endpoint;

/* On the interface that has the endpoint's address. On failure, both say why in `error`. Close the port either way. */
bool roce_port_attach(roce_port *port, const roce_endpoint *endpoint, const struct sock_fprog *filter, char *error, size_t error_size);

/* For a rank. */
bool roce_port_open(roce_port *port, const epic_group *group, uint32_t rank, uint64_t timeout_ns, char *error, size_t error_size);

/* Sends the frame that was written at port_reserve(). */
void roce_port_commit(roce_port *port, uint8_t *frame, size_t length, uint64_t now);

/* Whether the interface carries the group's largest packets. If not, it says so in `error`. */
bool roce_port_check_mtu(const roce_port *port, char *error, size_t error_size);
void roce_port_close(roce_port *port);

#endif
