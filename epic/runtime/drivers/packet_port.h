/* Raw Ethernet frames on a Linux interface: a memory-mapped ring in, batches out. */
#ifndef EPIC_PACKET_PORT_H
#define EPIC_PACKET_PORT_H

#include <linux/filter.h>
#include <stddef.h>
#include <stdint.h>

#define PORT_BATCH 32

typedef struct packet_port {
    int socket;
    uint32_t max_frame;
    uint8_t *ring;
    uint32_t slot_size, slots_per_block, slots, next_slot;
    uint8_t *outbox;
    uint32_t lengths[PORT_BATCH], queued;
} packet_port;

/* Receives IPv4 frames that pass `filter`, which may be null. Returns 0 or an errno; close the port either way. */
int port_open(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots, const struct sock_fprog *filter);
void port_close(packet_port *port);

/* The oldest frame that has arrived, or null. It stays valid until port_release(). */
const uint8_t *port_peek(packet_port *port, size_t *length);
void port_release(packet_port *port);

/* Room for one frame, which port_commit() queues. A full batch is sent at once. */
uint8_t *port_reserve(packet_port *port);
void port_commit(packet_port *port, size_t length);

/* Never blocks: like a wire, it drops what the interface will not take. */
void port_flush(packet_port *port);

/* Forgets the error that a link going down leaves on the socket, which would keep waking poll(). */
void port_clear_error(packet_port *port);

/* A timeout that suits these ports, given the compiler's. A `floor` of 0 selects the default. */
uint64_t port_retransmit_ns(uint64_t planned, uint64_t floor);

uint64_t monotonic_ns(void);

#endif
