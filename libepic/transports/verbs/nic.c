#include "nic.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bytes.h"
#include "roce.h"

#define DEPTH 1024 /* A longer window still works: the rest of it waits in software. */
#define INLINE_BYTES 44 /* More would make a work request longer on mlx5, and so double the locked memory. */
#define HOP_LIMIT 64
#define SOFT_ROCE_VENDOR 0xFFFFFF
#define HARDWARE_TIMEOUT_CODE 16 /* 268 ms, the floor that NVIDIA gives. Verbs has no way to ask for it. */

/* Indices, as lower/queue_pairs.py and failover.c plan them. The first four are the side channel, tree and failover. */
enum { SIDE_INDEX = 0, FIXED_INDICES = 4, FLOWCELLS_INDEX = WIRE_EVERYONE_QPN + RING_FLOWCELL_QPNS };
_Static_assert(EPIC_VERBS_QPNS == WIRE_GROUP_QPNS, "epic_verbs.h and the compiler count alike");

static union ibv_gid gid_of(uint32_t address)
{
    union ibv_gid gid = {.raw = {[10] = 0xFF, [11] = 0xFF}};
    store_be32(gid.raw + 12, address);
    return gid;
}

/* Sets the port, GID index and MTU if the device has the address, for RoCEv2, on a port that is up. */
static bool has_address(epic_verbs *nic, uint32_t ports)
{
    union ibv_gid wanted = gid_of(nic->address);
    for (uint32_t port = 1; port <= ports; port++) {
        struct ibv_port_attr state;
        if (ibv_query_port(nic->context, (uint8_t)port, &state) || state.state != IBV_PORT_ACTIVE)
            continue;
        for (int index = 0; index < state.gid_tbl_len && index <= UINT8_MAX; index++) {
            struct ibv_gid_entry entry;
            if (ibv_query_gid_ex(nic->context, port, (uint32_t)index, &entry, 0) ||
                entry.gid_type != IBV_GID_TYPE_ROCE_V2 || memcmp(&entry.gid, &wanted, sizeof wanted))
                continue;
            nic->port = (uint8_t)port;
            nic->gid_index = (uint8_t)index;
            nic->mtu = 128u << state.active_mtu;
            return true;
        }
    }
    return false;
}

/* Sets `refusal` to an errno if a device could not be opened, since that one may have the address. */
static bool open_device(epic_verbs *nic, struct ibv_device_attr *limits, int *refusal)
{
    /* Older kernels would otherwise leave the NIC writing to a child's pages. It fails if memory is registered already. */
    ibv_fork_init();
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices)
        *refusal = errno == ENOSYS ? 0 : errno; /* ENOSYS means a kernel without RDMA, and so no device. */
    for (int i = 0; devices && devices[i] && !nic->context; i++) {
        if (!(nic->context = ibv_open_device(devices[i]))) {
            *refusal = errno;
        } else if (ibv_query_device(nic->context, limits) || !has_address(nic, limits->phys_port_cnt)) {
            ibv_close_device(nic->context);
            nic->context = NULL;
        }
    }
    if (devices)
        ibv_free_device_list(devices);
    return nic->context;
}

/* Whether the rank will have a tree, or lead one, is not known yet. So it provides for both. */
static bool may_need(uint32_t index, uint32_t ranks, uint32_t paths)
{
    if (index >= FLOWCELLS_INDEX)
        return paths > 1 && index % WIRE_MAX_PATHS < paths;
    if (index < WIRE_EVERYONE_QPN)
        return index < FIXED_INDICES;
    uint32_t link = index - (index < WIRE_LEADERS_QPN ? WIRE_EVERYONE_QPN : WIRE_LEADERS_QPN);
    return 1u << link / 2 < ranks;
}

/* Verbs has no way to ask whether a device takes inline data, but to try. */
static struct ibv_qp *make_pair(epic_verbs *nic, bool is_datagram)
{
    struct ibv_qp_init_attr wanted = {
        .send_cq = nic->completions,
        .recv_cq = nic->completions,
        .cap = {nic->depth, nic->depth, .max_send_sge = 1, .max_recv_sge = 1 + is_datagram, is_datagram ? 0 : nic->inline_bytes},
        .qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC,
    };
    struct ibv_qp *pair = ibv_create_qp(nic->domain, &wanted);
    if (pair || is_datagram || !nic->inline_bytes)
        return pair;
    nic->inline_bytes = 0;
    return make_pair(nic, is_datagram);
}

/* Returns what could not be made, with errno set, or null. */
static const char *make_queues(epic_verbs *nic, uint32_t ranks, uint32_t paths, const struct ibv_device_attr *limits)
{
    uint32_t queues = 0;
    for (uint32_t index = 0; index < EPIC_VERBS_QPNS; index++)
        queues += 2 * may_need(index, ranks, paths);
    nic->depth = (uint32_t)smaller(smaller(DEPTH, (uint32_t)limits->max_qp_wr), (uint32_t)limits->max_cqe / queues);
    if (!(nic->domain = ibv_alloc_pd(nic->context)))
        return "a protection domain";
    if (!(nic->events = ibv_create_comp_channel(nic->context)) || fcntl(nic->events->fd, F_SETFL, O_NONBLOCK))
        return "a completion channel";
    if (!(nic->completions = ibv_create_cq(nic->context, (int)(queues * nic->depth), NULL, nic->events, 0)))
        return "a completion queue";
    nic->inline_bytes = INLINE_BYTES;
    for (uint32_t index = 0; index < EPIC_VERBS_QPNS; index++)
        if (may_need(index, ranks, paths) && !(nic->pairs[index] = make_pair(nic, index == SIDE_INDEX)))
            return "a queue pair";
    return NULL;
}

epic_status epic_verbs_create(uint32_t address, uint32_t ranks, epic_verbs **verbs)
{
    return epic_verbs_create_multipath(address, ranks, 1, verbs);
}

epic_status epic_verbs_create_multipath(uint32_t address, uint32_t ranks, uint32_t paths, epic_verbs **verbs)
{
    if (!verbs)
        return EPIC_ERROR_ARGUMENT;
    epic_verbs *nic = *verbs = calloc(1, sizeof *nic);
    if (!nic)
        return EPIC_ERROR_SYSTEM;
    nic->owner = getpid();
    nic->address = address;
    nic->is_spent = true;
    if (!ranks || ranks > 1u << RING_MAX_LINKS / 2) {
        snprintf(nic->error, sizeof nic->error, "a group cannot have %u ranks", ranks);
        return EPIC_ERROR_ARGUMENT;
    }
    if (paths > WIRE_MAX_PATHS) {
        snprintf(nic->error, sizeof nic->error, "flowcells cannot have %u paths", paths);
        return EPIC_ERROR_ARGUMENT;
    }
    struct ibv_device_attr limits;
    int refusal = 0;
    if (!open_device(nic, &limits, &refusal)) {
        char text[INET_ADDRSTRLEN];
        inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text, sizeof text);
        snprintf(nic->error, sizeof nic->error, "no active RoCEv2 port of this host has the address %s%s%s", text,
                 refusal ? ", and a device could not be opened: " : "", refusal ? strerror(refusal) : "");
        return EPIC_ERROR_SYSTEM;
    }
    uint8_t floor = limits.vendor_id == SOFT_ROCE_VENDOR ? 0 : HARDWARE_TIMEOUT_CODE;
    nic->least_timeout_code = (uint8_t)larger(floor, limits.local_ca_ack_delay);
    const char *missing = make_queues(nic, ranks, paths, &limits);
    if (missing) {
        /* A NIC's queues are locked memory, unlike Soft-RoCE's. */
        const char *hint = errno == ENOMEM ? " (see `ulimit -l`)" : "";
        snprintf(nic->error, sizeof nic->error, "cannot make %s%s: %s", missing, hint, strerror(errno));
        return EPIC_ERROR_SYSTEM;
    }
    nic->is_spent = false;
    return EPIC_OK;
}

const char *epic_verbs_error(const epic_verbs *nic) { return nic ? nic->error : "out of memory"; }

void epic_verbs_qpns(const epic_verbs *nic, uint32_t qpns[EPIC_VERBS_QPNS])
{
    for (uint32_t index = 0; index < EPIC_VERBS_QPNS; index++)
        qpns[index] = nic && nic->pairs[index] ? nic->pairs[index]->qp_num : 0;
}

void epic_verbs_destroy(epic_verbs *nic)
{
    /* A forked child would destroy its parent's queue pairs. Nobody could act on a failure to destroy. */
    if (!nic || nic->owner != getpid())
        return;
    for (uint32_t index = 0; index < EPIC_VERBS_QPNS; index++)
        if (nic->pairs[index])
            ibv_destroy_qp(nic->pairs[index]);
    if (nic->completions)
        ibv_destroy_cq(nic->completions);
    if (nic->events)
        ibv_destroy_comp_channel(nic->events);
    if (nic->domain)
        ibv_dealloc_pd(nic->domain);
    if (nic->context)
        ibv_close_device(nic->context);
    free(nic);
}

struct ibv_qp *nic_find_pair(const epic_verbs *nic, uint32_t qpn)
{
    for (uint32_t index = 0; index < EPIC_VERBS_QPNS; index++)
        if (nic->pairs[index] && nic->pairs[index]->qp_num == qpn)
            return nic->pairs[index];
    return NULL;
}

struct ibv_ah_attr nic_path_to(const epic_verbs *nic, uint32_t address, uint32_t source_port, bool is_datagram)
{
    /* Linux makes the UDP source port by XORing a label's upper 6 bits into its lower 14. It would replace label 0. */
    uint32_t flow_label = 1u << 14 | ((source_port & 0x3FFF) ^ 1);
    uint8_t traffic_class = is_datagram ? nic->traffic_class & (uint8_t)~ROCE_ECN_MARKED : nic->traffic_class;
    struct ibv_global_route route = {gid_of(address), flow_label, nic->gid_index, HOP_LIMIT, traffic_class};
    return (struct ibv_ah_attr){.grh = route, .is_global = 1, .port_num = nic->port};
}
