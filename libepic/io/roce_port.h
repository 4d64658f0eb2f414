/* The packet port on which one rank of one group meets the network. */
#ifndef EPIC_ROCE_PORT_H
#define EPIC_ROCE_PORT_H

#include <net/if.h>
#include <stdbool.h>

#include "epic.h"
#include "packet_port.h"
#include "tables.h"

#define GROUP_QPN_MASK (0xFFFFFFu >> WIRE_GROUP_QPN_SHIFT << WIRE_GROUP_QPN_SHIFT) /* The bits that all queue pairs of a group share. */

/* The first message to a local fabric: which frames this connection wants. */
typedef struct local_greeting {
    uint32_t address, group_qpn;
} local_greeting;

/* The only message from a local fabric that cannot take the connection. No frame is as short. */
typedef struct local_refusal {
    int32_t error; /* An errno. */
} local_refusal;

typedef struct roce_port {
    packet_port frames;
    int udp_sink;
    char interface[IF_NAMESIZE]; /* Empty on a local fabric. */
    uint32_t mtu_needed;
} roce_port;

/* On failure, says why in `error`. Close the port either way. */
bool roce_port_open(roce_port *port, const epic_group *group, uint32_t rank, char *error, size_t error_size);

/* Whether the interface carries the group's largest packets. If not, it says so in `error`. */
bool roce_port_check_mtu(const roce_port *port, char *error, size_t error_size);
void roce_port_close(roce_port *port);

#endif
