#define _GNU_SOURCE
#include "roce_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "bytes.h"
#include "roce.h"

#define MIN_RING_SLOTS 512
#define LONGEST_ARP_WAIT_NS 10000000000u

/* The kernel sees our packets too, and would answer each with "port unreachable" if nobody listened.
 * Failing to bind means that somebody already does. Any other failure costs only those answers, which ranks ignore. */
static int open_udp_sink(uint32_t address, int takes_gso_batches)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_port = htons(WIRE_ROCE_PORT), .sin_addr = {htonl(address)}};
    int sink = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), on = 1;
    if (sink >= 0 && (setsockopt(sink, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
                      setsockopt(sink, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) ||
                      bind(sink, (struct sockaddr *)&local, sizeof local))) {
        close(sink);
        return -1;
    }
    /* Without this Linux cuts GSO batches up, only to drop the pieces. With it, an interface may join packets into GSO batches. */
    setsockopt(sink, SOL_UDP, UDP_GRO, &takes_gso_batches, sizeof takes_gso_batches);
    return sink;
}

bool roce_port_check_mtu(const roce_port *port, char *error, size_t error_size)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, port->interface.name, IF_NAMESIZE);
    if (ioctl(port->frames.socket, SIOCGIFMTU, &request)) {
        snprintf(error, error_size, "cannot read the MTU of %s: %s", port->interface.name, strerror(errno));
        return false;
    }
    if ((uint32_t)request.ifr_mtu >= port->mtu_needed)
        return true;
    snprintf(error, error_size, "the MTU of %s is %d, but the group's packets need %u: raise it, or give the links' mtu in the spec",
             port->interface.name, request.ifr_mtu, port->mtu_needed);
    return false;
}

/* A switch that does not learn the interface's MAC sends to the plan's. Returns 0 or an errno. */
static int also_receive_for(const roce_port *port, uint64_t mac)
{
    struct packet_mreq wanted = {.mr_ifindex = (int)port->interface.index, .mr_type = PACKET_MR_UNICAST, .mr_alen = 6};
    store_be64(wanted.mr_address, mac << 16);
    return setsockopt(port->frames.socket, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &wanted, sizeof wanted) ? errno : 0;
}

bool roce_port_attach(roce_port *port, const roce_endpoint *endpoint, const struct sock_fprog *filter, char *error, size_t error_size)
{
    *port = (roce_port){.frames.socket = -1, .udp_sink = -1, .mtu_needed = endpoint->mtu_needed, .gateway_mac = endpoint->gateway_mac};
    if (!interface_find(&port->interface, endpoint->address, endpoint->owner, error, error_size))
        return false;
    port->mac = port->interface.mac;
    port->neighbours.subnet_mask = endpoint->subnet_mask;
    int failure = port_open(&port->frames, port->interface.name, ROCE_MAX_FRAME, (uint32_t)larger(MIN_RING_SLOTS, endpoint->slots), filter);
    if (!failure && port->mac != endpoint->mac)
        failure = also_receive_for(port, endpoint->mac);
    if (failure) {
        snprintf(error, error_size, "cannot open a packet socket on %s: %s%s", port->interface.name, strerror(failure),
                 failure == EPERM ? " (run as root, or with CAP_NET_RAW)" : "");
        return false;
    }
    port->udp_sink = open_udp_sink(endpoint->address, port->frames.takes_gso_batches);
    if (!roce_port_check_mtu(port, error, error_size))
        return false;
    uint64_t timeout_ns = smaller(endpoint->timeout_ns, LONGEST_ARP_WAIT_NS);
    return !endpoint->gateway || interface_resolve(&port->interface, endpoint->gateway, timeout_ns, &port->gateway_mac, error, error_size);
}

bool roce_port_open(roce_port *port, const epic_group *group, uint32_t rank, uint64_t timeout_ns, char *error, size_t error_size)
{
    const epic_member *member = &group->members[rank];
    struct sock_filter ours[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 36),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, WIRE_ROCE_PORT, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ROCE_QPN_OFFSET),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, GROUP_QPN_MASK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, group->side_qpn & GROUP_QPN_MASK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {sizeof ours / sizeof *ours, ours};
    char owner[16];
    snprintf(owner, sizeof owner, "rank %u", rank);
    uint32_t between_ranks = group->ranks > 1 ? group->everyone.mtu : 0;
    roce_endpoint endpoint = {
        .owner = owner, .address = member->address, .gateway = member->gateway, .mac = member->mac,
        .gateway_mac = member->gateway_mac, .timeout_ns = timeout_ns, .subnet_mask = member->subnet_mask,
        .mtu_needed = WIRE_STEP_OVERHEAD + (uint32_t)larger(member->tree.mtu, between_ranks),
        .slots = 4 * (uint32_t)larger(member->tree.window, group->everyone.window),
    };
    return roce_port_attach(port, &endpoint, &filter, error, error_size);
}

void roce_port_commit(roce_port *port, uint8_t *frame, size_t length, uint64_t now)
{
    neighbours_address(&port->neighbours, &port->interface, frame, now);
    port_commit(&port->frames, length);
}

void roce_port_close(roce_port *port)
{
    port_close(&port->frames);
    if (port->udp_sink >= 0)
        close(port->udp_sink);
    port->udp_sink = -1;
}
