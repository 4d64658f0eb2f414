#define _GNU_SOURCE
#include "interface.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"
#include "packet_port.h"

#define DISCARD_PORT 9
#define LOOK_INTERVAL_NS 1000000
#define PROMPT_INTERVAL_NS 250000000u

typedef struct dotted {
    char text[INET_ADDRSTRLEN];
} dotted;

static dotted dot(uint32_t address)
{
    dotted result;
    inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, result.text, sizeof result.text);
    return result;
}

static struct sockaddr_in socket_address(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

static uint64_t mac_in(const struct sockaddr *hardware) { return load_be64((const uint8_t *)hardware->sa_data) >> 16; }

/* Returns 0 or an errno. The name is empty if no interface has the address. */
static int find_name(uint32_t address, char name[IF_NAMESIZE])
{
    struct ifaddrs *all;
    if (getifaddrs(&all))
        return errno;
    for (struct ifaddrs *each = all; each; each = each->ifa_next) {
        const struct sockaddr_in *found = (const struct sockaddr_in *)each->ifa_addr;
        /* An address may be listed under a label, such as "eth0:1". */
        if (found && found->sin_family == AF_INET && found->sin_addr.s_addr == htonl(address))
            snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(each->ifa_name, ":"), each->ifa_name);
    }
    freeifaddrs(all);
    return 0;
}

/* Returns 0 or an errno. */
static int read_hardware(host_interface *interface, struct sockaddr *hardware)
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, interface->name, IF_NAMESIZE);
    int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (any < 0)
        return errno;
    interface->index = if_nametoindex(interface->name);
    int failure = !interface->index || ioctl(any, SIOCGIFHWADDR, &request) ? errno : 0;
    close(any);
    *hardware = request.ifr_hwaddr;
    return failure;
}

bool interface_find(host_interface *found, uint32_t address, const char *owner, char *error, size_t error_size)
{
    *found = (host_interface){.address = address};
    struct sockaddr hardware = {0};
    int failure = find_name(address, found->name);
    if (!failure && *found->name)
        failure = read_hardware(found, &hardware);
    found->mac = mac_in(&hardware);
    if (failure)
        snprintf(error, error_size, "cannot list this host's interfaces: %s", strerror(failure));
    else if (!*found->name)
        snprintf(error, error_size, "no interface of this host has the address %s of %s", dot(address).text, owner);
    else if (hardware.sa_family != ARPHRD_ETHER && hardware.sa_family != ARPHRD_LOOPBACK)
        snprintf(error, error_size, "%s has the address %s of %s, but is not Ethernet", found->name, dot(address).text, owner);
    else
        return true;
    return false;
}

typedef struct word_attribute {
    struct rtattr header;
    uint32_t value;
} word_attribute;

static word_attribute attribute(unsigned short type, uint32_t value) { return (word_attribute){{sizeof(word_attribute), type}, value}; }

/* As `ip route get TO from ADDRESS oif INTERFACE`. Leaves `hop` alone if it is on the link. Returns 0 or an errno. */
static int follow_route(const host_interface *interface, uint32_t *hop)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        word_attribute attributes[3];
    } question = {
        {.nlmsg_len = sizeof question, .nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST},
        {.rtm_family = AF_INET, .rtm_dst_len = 32, .rtm_src_len = 32},
        {attribute(RTA_DST, htonl(*hop)), attribute(RTA_SRC, htonl(interface->address)), attribute(RTA_OIF, interface->index)},
    };
    union {
        struct nlmsghdr header;
        uint8_t bytes[1024];
    } answer;
    int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (kernel < 0)
        return errno;
    /* The kernel has answered by the time that send() returns. */
    ssize_t got = send(kernel, &question, sizeof question, 0) < 0 ? -1 : recv(kernel, &answer, sizeof answer, MSG_DONTWAIT);
    int failure = got < 0 ? errno : NLMSG_OK(&answer.header, (size_t)got) ? 0 : EPROTO;
    close(kernel);
    if (failure)
        return failure;
    if (answer.header.nlmsg_type == NLMSG_ERROR)
        return -((struct nlmsgerr *)NLMSG_DATA(&answer.header))->error;
    int left = (int)RTM_PAYLOAD(&answer.header);
    for (struct rtattr *each = RTM_RTA(NLMSG_DATA(&answer.header)); RTA_OK(each, left); each = RTA_NEXT(each, left))
        if (each->rta_type == RTA_GATEWAY)
            *hop = load_be32(RTA_DATA(each));
    return 0;
}

static bool read_neighbour(int any, const host_interface *interface, uint32_t hop, uint64_t *mac)
{
    struct arpreq entry = {0};
    struct sockaddr_in wanted = socket_address(hop, 0);
    memcpy(&entry.arp_pa, &wanted, sizeof wanted);
    memcpy(entry.arp_dev, interface->name, IF_NAMESIZE);
    if (ioctl(any, SIOCGARP, &entry) || !(entry.arp_flags & ATF_COM))
        return false;
    *mac = mac_in(&entry.arp_ha);
    return true;
}

/* Only a packet makes the kernel ask without CAP_NET_ADMIN, so it gets an empty one. Returns 0 or an errno. */
static int await_neighbour(int udp, const host_interface *interface, uint32_t hop, uint64_t timeout_ns, uint64_t *mac)
{
    struct sockaddr_in from = socket_address(interface->address, 0), to = socket_address(hop, DISCARD_PORT);
    uint32_t index = htonl(interface->index);
    if (setsockopt(udp, IPPROTO_IP, IP_UNICAST_IF, &index, sizeof index) || bind(udp, (struct sockaddr *)&from, sizeof from))
        return errno;
    for (uint64_t start = monotonic_ns(), next_prompt = 0; !read_neighbour(udp, interface, hop, mac);) {
        uint64_t waited = monotonic_ns() - start;
        if (waited >= next_prompt) {
            next_prompt = waited + PROMPT_INTERVAL_NS;
            if (sendto(udp, "", 0, MSG_DONTROUTE | MSG_DONTWAIT, (struct sockaddr *)&to, sizeof to) < 0 && errno != EAGAIN)
                return errno;
        }
        if (waited >= timeout_ns)
            return read_neighbour(udp, interface, hop, mac) ? 0 : ETIMEDOUT;
        nanosleep(&(struct timespec){0, LOOK_INTERVAL_NS}, NULL);
    }
    return 0;
}

uint64_t interface_ask(const host_interface *interface, uint32_t address)
{
    uint64_t mac = 0;
    int udp = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (udp >= 0) {
        await_neighbour(udp, interface, address, 0, &mac); /* After a failure, the caller asks again. */
        close(udp);
    }
    return mac;
}

bool interface_resolve(const host_interface *interface, uint32_t toward, uint64_t timeout_ns, uint64_t *mac, char *error,
                       size_t error_size)
{
    uint32_t hop = toward;
    int failure = follow_route(interface, &hop);
    if (failure) {
        snprintf(error, error_size, "%s has no route to %s: %s", interface->name, dot(toward).text, strerror(failure));
        return false;
    }
    int udp = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    failure = udp < 0 ? errno : await_neighbour(udp, interface, hop, timeout_ns, mac);
    if (udp >= 0)
        close(udp);
    if (failure == ETIMEDOUT)
        snprintf(error, error_size, "the gateway %s did not answer ARP on %s within %.3g s: check the cable, the VLAN and the switch",
                 dot(hop).text, interface->name, (double)timeout_ns / 1e9);
    else if (failure)
        snprintf(error, error_size, "cannot ask for the gateway %s on %s: %s", dot(hop).text, interface->name, strerror(failure));
    return !failure;
}
