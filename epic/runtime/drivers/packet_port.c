#define _GNU_SOURCE
#include "packet_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"

#define QUEUED_WINDOWS 4
#define SCHEDULING_DELAY_NS 20000000u
#define BLOCK_SIZE (1u << 16)
#define SLOT_HEADROOM 96
#define SEND_BUFFER_BYTES (16 << 20)

static size_t ring_size(const packet_port *port) { return (size_t)(port->slots / port->slots_per_block) * BLOCK_SIZE; }

static int map_ring(packet_port *port, uint32_t slots)
{
    port->slot_size = (port->max_frame + SLOT_HEADROOM + 63) & ~63u;
    port->slots_per_block = BLOCK_SIZE / port->slot_size;
    uint32_t blocks = (slots + port->slots_per_block - 1) / port->slots_per_block;
    port->slots = blocks * port->slots_per_block;
    /* Version 3 hands over whole blocks on a timer, which would add up to a millisecond to every step. */
    int version = TPACKET_V2;
    struct tpacket_req request = {BLOCK_SIZE, blocks, port->slot_size, port->slots};
    if (setsockopt(port->socket, SOL_PACKET, PACKET_VERSION, &version, sizeof version) ||
        setsockopt(port->socket, SOL_PACKET, PACKET_RX_RING, &request, sizeof request))
        return errno;
    void *ring = mmap(NULL, ring_size(port), PROT_READ | PROT_WRITE, MAP_SHARED, port->socket, 0);
    if (ring == MAP_FAILED)
        return errno;
    port->ring = ring;
    return 0;
}

int port_open(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots, const struct sock_fprog *filter)
{
    /* Protocol 0 receives nothing until bind(), by when the filter is in place. */
    *port = (packet_port){.socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), .max_frame = max_frame};
    if (port->socket < 0)
        return errno;
    struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP),
                                  .sll_ifindex = (int)if_nametoindex(interface)};
    if (!address.sll_ifindex)
        return ENODEV;
    if (!(port->outbox = malloc((size_t)PORT_BATCH * max_frame)))
        return ENOMEM;
    if (filter && setsockopt(port->socket, SOL_SOCKET, SO_ATTACH_FILTER, filter, sizeof *filter))
        return errno;
    /* Frames that wait in a shaper count against this. Going past the system's limit needs CAP_NET_ADMIN. */
    int bytes = SEND_BUFFER_BYTES;
    if (setsockopt(port->socket, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof bytes))
        setsockopt(port->socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
    int error = map_ring(port, slots);
    if (error)
        return error;
    return bind(port->socket, (struct sockaddr *)&address, sizeof address) ? errno : 0;
}

int port_adopt(packet_port *port, int socket, uint32_t max_frame)
{
    size_t size = (size_t)PORT_BATCH * max_frame;
    *port = (packet_port){.socket = socket, .max_frame = max_frame, .inbox = malloc(size), .outbox = malloc(size)};
    return port->inbox && port->outbox ? 0 : ENOMEM;
}

void port_close(packet_port *port)
{
    free(port->inbox);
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

static void describe_batch(struct mmsghdr *messages, struct iovec *frames, uint8_t *memory, uint32_t stride,
                           const uint32_t *lengths, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        frames[i] = (struct iovec){memory + (size_t)i * stride, lengths ? lengths[i] : stride};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &frames[i], .msg_iovlen = 1}};
    }
}

static const uint8_t *peek_inbox(packet_port *port, size_t *length)
{
    if (port->next_slot == port->inbox_count && !port->is_closed) {
        struct mmsghdr messages[PORT_BATCH];
        struct iovec frames[PORT_BATCH];
        describe_batch(messages, frames, port->inbox, port->max_frame, NULL, PORT_BATCH);
        int got = recvmmsg(port->socket, messages, PORT_BATCH, MSG_DONTWAIT, NULL);
        port->next_slot = port->inbox_count = 0;
        for (; (int)port->inbox_count < got && messages[port->inbox_count].msg_len; port->inbox_count++)
            port->inbox_lengths[port->inbox_count] = messages[port->inbox_count].msg_len;
        port->is_closed = (int)port->inbox_count < got; /* An empty message is the end of the stream. */
    }
    if (port->next_slot == port->inbox_count)
        return NULL;
    *length = port->inbox_lengths[port->next_slot];
    return port->inbox + (size_t)port->next_slot * port->max_frame;
}

const uint8_t *port_peek(packet_port *port, size_t *length)
{
    if (port->inbox)
        return peek_inbox(port, length);
    for (;; port_release(port)) {
        struct tpacket2_hdr *slot = current_slot(port);
        if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
            return NULL;
        if (slot->tp_len == slot->tp_snaplen && slot->tp_len <= port->max_frame) {
            *length = slot->tp_len;
            return (const uint8_t *)slot + slot->tp_mac;
        }
    }
}

void port_release(packet_port *port)
{
    if (port->inbox) {
        port->next_slot++;
        return;
    }
    __atomic_store_n(&current_slot(port)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    port->next_slot = (port->next_slot + 1) % port->slots;
}

uint8_t *port_reserve(packet_port *port) { return port->outbox + (size_t)port->queued * port->max_frame; }

void port_commit(packet_port *port, size_t length)
{
    port->lengths[port->queued++] = (uint32_t)length;
    if (port->queued == PORT_BATCH)
        port_flush(port);
}

void port_flush(packet_port *port)
{
    struct mmsghdr messages[PORT_BATCH];
    struct iovec frames[PORT_BATCH];
    describe_batch(messages, frames, port->outbox, port->max_frame, port->lengths, port->queued);
    for (uint32_t done = 0; done < port->queued;) {
        int sent = sendmmsg(port->socket, messages + done, port->queued - done, port->inbox ? MSG_NOSIGNAL : MSG_DONTWAIT);
        done += sent > 0 ? (uint32_t)sent : 1;
    }
    port->queued = 0;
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
