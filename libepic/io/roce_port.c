#define _GNU_SOURCE
#include "roce_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "bytes.h"
#include "roce.h"

#define LOCAL_SEND_SECONDS 1
#define MIN_RING_SLOTS 512

/* Returns 0 or an errno. The name is empty if no interface has the address. */
static int find_interface(uint32_t address, char name[IF_NAMESIZE])
{
    struct ifaddrs *all;
    if (getifaddrs(&all))
        return errno;
    *name = 0;
    for (struct ifaddrs *each = all; each; each = each->ifa_next) {
        const struct sockaddr_in *found = (const struct sockaddr_in *)each->ifa_addr;
        if (found && found->sin_family == AF_INET && found->sin_addr.s_addr == htonl(address))
            snprintf(name, IF_NAMESIZE, "%s", each->ifa_name);
    }
    freeifaddrs(all);
    return 0;
}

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

static int connect_locally(packet_port *port, const char *path, local_greeting greeting)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return ENAMETOOLONG;
    strcpy(address.sun_path, path);
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    int error = link < 0 ? errno : port_adopt(port, link, ROCE_MAX_FRAME);
    struct timeval limit = {LOCAL_SEND_SECONDS, 0};
    if (!error && (connect(link, (struct sockaddr *)&address, sizeof address) ||
                   setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) ||
                   send(link, &greeting, sizeof greeting, MSG_NOSIGNAL) < 0))
        return errno == EPIPE || errno == ECONNRESET ? 0 : errno; /* The fabric has hung up, and its refusal is read later. */
    return error;
}

bool roce_port_check_mtu(const roce_port *port, char *error, size_t error_size)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, port->interface, IF_NAMESIZE);
    if (ioctl(port->frames.socket, SIOCGIFMTU, &request)) {
        snprintf(error, error_size, "cannot read the MTU of %s: %s", port->interface, strerror(errno));
        return false;
    }
    if ((uint32_t)request.ifr_mtu >= port->mtu_needed)
        return true;
    snprintf(error, error_size, "the MTU of %s is %d, but the group's packets need %u: raise it, or give the links' mtu in the spec",
             port->interface, request.ifr_mtu, port->mtu_needed);
    return false;
}

bool roce_port_open(roce_port *port, const epic_group *group, uint32_t rank, char *error, size_t error_size)
{
    const epic_member *member = &group->members[rank];
    *port = (roce_port){.frames.socket = -1, .udp_sink = -1};
    if (group->local_fabric) {
        int failure = connect_locally(&port->frames, group->local_fabric, (local_greeting){member->address, group->side_qpn});
        if (failure)
            snprintf(error, error_size, "cannot reach the local fabric at %s: %s", group->local_fabric, strerror(failure));
        return !failure;
    }
    char *interface = port->interface, address[INET_ADDRSTRLEN];
    int failure = find_interface(member->address, interface);
    if (failure) {
        snprintf(error, error_size, "cannot list this host's interfaces: %s", strerror(failure));
        return false;
    }
    if (!*interface) {
        inet_ntop(AF_INET, &(struct in_addr){htonl(member->address)}, address, sizeof address);
        snprintf(error, error_size, "no interface of this host has the address %s of rank %u", address, rank);
        return false;
    }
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
    uint32_t slots = (uint32_t)larger(MIN_RING_SLOTS, 4 * larger(member->tree.window, group->everyone.window));
    failure = port_open(&port->frames, interface, ROCE_MAX_FRAME, slots, &filter);
    if (failure) {
        snprintf(error, error_size, "cannot open a packet socket on %s: %s%s", interface, strerror(failure),
                 failure == EPERM ? " (run as root, or with CAP_NET_RAW)" : "");
        return false;
    }
    port->udp_sink = open_udp_sink(member->address, port->frames.takes_gso_batches);
    uint32_t between_ranks = group->ranks > 1 ? group->everyone.mtu : 0;
    port->mtu_needed = WIRE_STEP_OVERHEAD + (uint32_t)larger(member->tree.mtu, between_ranks);
    return roce_port_check_mtu(port, error, error_size);
}

void roce_port_close(roce_port *port)
{
    port_close(&port->frames);
    if (port->udp_sink >= 0)
        close(port->udp_sink);
    port->udp_sink = -1;
}
