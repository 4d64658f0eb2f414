/* Raw Ethernet frames, in batches, on a Linux interface. */
#ifndef EPIC_PACKET_PORT_H
#define EPIC_PACKET_PORT_H

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gso_batch.h"

#define PORT_BATCH 32

typedef struct packet_port {
    int socket;
    uint32_t max_frame;
    uint8_t *ring;
    uint32_t slot_size, slots_per_block, slots, next_slot;
    gso_cutter cutter; /* Of the packet in the next slot. */
    uint8_t *tagged;   /* For a frame with its VLAN tag put back. Null unless the port forwards. */
    bool takes_gso_batches, sends_gso_batches;
    uint8_t *outbox, *frames[PORT_BATCH];
    uint32_t lengths[PORT_BATCH], queued, queued_bytes;
    uint8_t *inbox; /* For a GSO batch that is too long for the ring. */
    int send_error; /* The errno of a frame that the latest flush could not send, or 0. */
} packet_port;

/* Receives IPv4 frames that pass `filter`, which may be null. Returns 0 or an errno; close the port either way. */
int port_open(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots, const struct sock_fprog *filter);

/* For a switch or a link: receives IPv4 and ARP, with their VLAN tags. `max_frame` does not count a tag. */
int port_open_forwarding(packet_port *port, const char *interface, uint32_t max_frame, uint32_t slots);

void port_close(packet_port *port);

/* The oldest frame that has arrived, or null. It stays valid until port_release(). */
const uint8_t *port_peek(packet_port *port, size_t *length);
void port_release(packet_port *port);

/* Room for one frame, which port_commit() queues. A full batch is sent at once. */
uint8_t *port_reserve(packet_port *port);
void port_commit(packet_port *port, size_t length);

/* It never blocks: like a wire, it drops what will not go. */
void port_flush(packet_port *port);

/* Forgets the error that a link going down leaves on the socket, which would keep waking poll(). */
void socket_clear_error(int socket);

/* A timeout that suits these ports, given the compiler's. A `floor` of 0 selects the default. */
uint64_t port_retransmit_ns(uint64_t planned, uint64_t floor);

uint64_t monotonic_ns(void);

#endif
