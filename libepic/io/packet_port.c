#define _GNU_SOURCE
#include "packet_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"
#include "offloads.h"
#include "vlan.h"

#define QUEUED_WINDOWS 4
#define SCHEDULING_DELAY_NS 20000000u
#define BLOCK_SIZE (1u << 16)
#define SLOT_HEADROOM 96
#define SOCKET_BUFFER_BYTES (16 << 20)

static size_t ring_size(const packet_port *port) { return (size_t)(port->slots / port->slots_per_block) * BLOCK_SIZE; }

static int map_ring(packet_port *port, uint32_t slots)
{
    port->slot_size = (port->max_frame + SLOT_HEADROOM + 63) & ~63u;
    port->slots_per_block = BLOCK_SIZE / port->slot_size;
    uint32_t blocks = (slots + port->slots_per_block - 1) / port->slots_per_block;
    port->slots = blocks * port->slots_per_block;
    /* Version 3 hands over whole blocks on a timer, which would add up to a millisecond to every step. */
    int version = TPACKET_V2, on = 1;
    struct tpacket_req request = {BLOCK_SIZE, blocks, port->slot_size, port->slots};
    if (setsockopt(port->socket, SOL_PACKET, PACKET_VERSION, &version, sizeof version) ||
        setsockopt(port->socket, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof on) ||
        setsockopt(port->socket, SOL_PACKET, PACKET_COPY_THRESH, &on, sizeof on) ||
        setsockopt(port->socket, SOL_PACKET, PACKET_RX_RING, &request, sizeof request))
        return errno;
    void *ring = mmap(NULL, ring_size(port), PROT_READ | PROT_WRITE, MAP_SHARED, port->socket, 0);
    if (ring == MAP_FAILED)
        return errno;
    port->ring = ring;
    return 0;
}

/* Returns the size that it has got. Going past the system's limit needs CAP_NET_ADMIN. */
static size_t enlarge_buffer(int socket, int forced, int limited, size_t wanted)
{
    int bytes = (int)smaller(larger(wanted, SOCKET_BUFFER_BYTES), INT_MAX / 2);
    socklen_t size = sizeof bytes;
    if (setsockopt(socket, SOL_SOCKET, forced, &bytes, size))
        setsockopt(socket, SOL_SOCKET, limited, &bytes, size);
    return getsockopt(socket, SOL_SOCKET, limited, &bytes, &size) ? 0 : (size_t)bytes;
}

static int open_for(uint16_t protocol, packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots,
                    const struct sock_fprog *filter)
{
    /* Protocol 0 receives nothing until bind(), by when the filter is in place. */
    *port = (packet_port){.socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), .max_frame = max_frame};
    if (port->socket < 0)
        return errno;
    struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_protocol = htons(protocol),
                                  .sll_ifindex = (int)if_nametoindex(interface)};
    if (!address.sll_ifindex)
        return ENODEV;
    if (!(port->inbox = malloc(GSO_MAX_BYTES)) || !(port->outbox = malloc(GSO_MAX_BYTES + port->max_frame)))
        return ENOMEM;
    if (filter && setsockopt(port->socket, SOL_SOCKET, SO_ATTACH_FILTER, filter, sizeof *filter))
        return errno;
    int on = 1;
    if (protocol == ETH_P_ALL && setsockopt(port->socket, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof on))
        return errno;
    int error = map_ring(port, slots);
    if (error)
        return error;
    enlarge_buffer(port->socket, SO_SNDBUFFORCE, SO_SNDBUF, 0); /* For frames that wait in a shaper. */
    /* GSO batches wait in the socket's buffer instead of the ring, so it has to hold as much. */
    size_t room = enlarge_buffer(port->socket, SO_RCVBUFFORCE, SO_RCVBUF, ring_size(port));
    port->takes_gso_batches = kernel_has_gso_batches() && room >= ring_size(port);
    port->sends_gso_batches = port->takes_gso_batches && interface_takes_gso_batches(port->socket, interface);
    return bind(port->socket, (struct sockaddr *)&address, sizeof address) ? errno : 0;
}

int port_open(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots, const struct sock_fprog *filter)
{
    return open_for(ETH_P_IP, port, interface, max_frame, slots, filter);
}

/* Linux has moved any tag out of the frame by the time that the filter runs, and tells only ETH_P_ALL what it was. */
int port_open_forwarding(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots)
{
    struct sock_filter wanted[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_ARP, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {sizeof wanted / sizeof *wanted, wanted};
    int error = open_for(ETH_P_ALL, port, interface, max_frame + VLAN_TAG_BYTES, slots, &filter);
    if (error)
        return error;
    return (port->tagged = malloc(port->max_frame)) ? 0 : ENOMEM;
}

void port_close(packet_port *port)
{
    free(port->inbox);
    free(port->tagged);
    if (port->ring)
        munmap(port->ring, ring_size(port));
    if (port->socket >= 0)
        close(port->socket);
    free(port->outbox);
    *port = (packet_port){.socket = -1};
}

static struct tpacket2_hdr *current_slot(const packet_port *port)
{
    size_t block = port->next_slot / port->slots_per_block, slot = port->next_slot % port->slots_per_block;
    return (struct tpacket2_hdr *)(port->ring + block * BLOCK_SIZE + slot * port->slot_size);
}

/* A packet that is too long for its slot waits whole in the socket's queue, if there was room. */
static void open_slot(packet_port *port, struct tpacket2_hdr *slot)
{
    struct virtio_net_hdr offload;
    uint8_t *packet = (uint8_t *)slot + slot->tp_mac;
    memcpy(&offload, packet - sizeof offload, sizeof offload);
    if (slot->tp_status & TP_STATUS_COPY) {
        struct iovec parts[] = {{&offload, sizeof offload}, {port->inbox, GSO_MAX_BYTES}};
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
        ssize_t got = recvmsg(port->socket, &message, MSG_DONTWAIT);
        if (got < 0 && errno == ENETDOWN) /* An old error comes first, and leaves the packet queued. */
            got = recvmsg(port->socket, &message, MSG_DONTWAIT);
        /* One that cannot be read whole is lost, and is sent again. */
        if (got > (ssize_t)sizeof offload && !(message.msg_flags & MSG_TRUNC))
            gso_start(&port->cutter, &offload, port->inbox, (size_t)got - sizeof offload);
    } else if (slot->tp_len == slot->tp_snaplen) {
        gso_start(&port->cutter, &offload, packet, slot->tp_len);
    }
}

const uint8_t *port_peek(packet_port *port, size_t *length)
{
    for (;; port_release(port)) {
        struct tpacket2_hdr *slot = current_slot(port);
        if (!port->cutter.frame) {
            if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
                return NULL;
            open_slot(port, slot);
        }
        bool had_tag = port->tagged && slot->tp_status & TP_STATUS_VLAN_VALID;
        if (!port->cutter.frame || port->cutter.length + (had_tag ? VLAN_TAG_BYTES : 0) > port->max_frame)
            continue;
        if (had_tag) {
            *length = vlan_tag(port->tagged, port->cutter.frame, port->cutter.length, slot->tp_vlan_tci);
            return port->tagged;
        }
        *length = port->cutter.length;
        return port->cutter.frame;
    }
}

void port_release(packet_port *port)
{
    if (port->cutter.frame)
        gso_advance(&port->cutter);
    if (!port->cutter.frame) {
        __atomic_store_n(&current_slot(port)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        port->next_slot = (port->next_slot + 1) % port->slots;
    }
}

uint8_t *port_reserve(packet_port *port) { return port->outbox + port->queued_bytes; }

void port_commit(packet_port *port, size_t length)
{
    port->frames[port->queued] = port_reserve(port);
    port->lengths[port->queued++] = (uint32_t)length;
    port->queued_bytes += (uint32_t)length;
    if (port->queued == PORT_BATCH || port->queued_bytes + length > GSO_MAX_BYTES)
        port_flush(port);
}

/* What goes before a GSO batch's payloads on a packet socket. */
typedef struct __attribute__((packed)) gso_head {
    struct virtio_net_hdr offload;
    uint8_t headers[GSO_HEADERS];
} gso_head;

typedef struct batch {
    struct mmsghdr messages[PORT_BATCH];
    struct iovec parts[2 * PORT_BATCH];
    gso_head heads[PORT_BATCH];
    uint32_t count;
} batch;

static void describe_batch(const packet_port *port, batch *out)
{
    static const struct virtio_net_hdr no_offload;
    struct iovec *part = out->parts;
    out->count = 0;
    for (uint32_t first = 0, segments; first < port->queued; first += segments) {
        struct iovec *start = part;
        segments = port->sends_gso_batches ? gso_length(port->frames + first, port->lengths + first, port->queued - first) : 1;
        size_t skipped = segments > 1 ? GSO_HEADERS : 0;
        if (segments > 1) {
            gso_head *head = &out->heads[out->count];
            head->offload = gso_join(port->frames[first], port->lengths + first, segments, head->headers);
            *part++ = (struct iovec){head, sizeof *head};
        } else {
            *part++ = (struct iovec){(void *)&no_offload, sizeof no_offload};
        }
        for (uint32_t i = first; i < first + segments; i++)
            *part++ = (struct iovec){port->frames[i] + skipped, port->lengths[i] - skipped};
        out->messages[out->count++] = (struct mmsghdr){.msg_hdr = {.msg_iov = start, .msg_iovlen = (size_t)(part - start)}};
    }
}

void port_flush(packet_port *port)
{
    if (!port->queued)
        return;
    batch out;
    describe_batch(port, &out);
    port->send_error = 0;
    for (uint32_t done = 0; done < out.count;) {
        int sent = sendmmsg(port->socket, out.messages + done, out.count - done, MSG_DONTWAIT);
        if (sent < 0 && errno == EINTR)
            continue;
        /* A full queue drops frames as a wire may, and the transport sends them again. */
        if (sent < 0 && errno != EAGAIN && errno != ENOBUFS)
            port->send_error = errno;
        done += sent > 0 ? (uint32_t)sent : 1;
    }
    port->queued = port->queued_bytes = 0;
}

void socket_clear_error(int socket)
{
    int error;
    socklen_t size = sizeof error;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
}

uint64_t port_retransmit_ns(uint64_t planned, uint64_t floor)
{
    /* Unlike on a NIC, an ACK queues here behind whole windows of data, on its way out and on its way back. */
    return larger(QUEUED_WINDOWS * planned, floor ? floor : SCHEDULING_DELAY_NS);
}

uint64_t monotonic_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}
