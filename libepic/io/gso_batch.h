/* GSO batches: runs of UDP frames that Linux carries as one packet, and cuts up only where a link needs it.
 *
 * A GSO batch has its first frame's headers, then every frame's payload. Cutting it gives the same frames back, except
 * that Linux fills in their UDP checksums. */
#ifndef EPIC_GSO_BATCH_H
#define EPIC_GSO_BATCH_H

#include <linux/virtio_net.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GSO_HEADERS 42      /* Ethernet, IPv4 without options, and UDP. */
#define GSO_MAX_BYTES 65535 /* As a frame. */

/* How many of these frames make a GSO batch with the first: at least 1, which is no GSO batch. */
uint32_t gso_length(uint8_t *const *frames, const uint32_t *lengths, uint32_t count);

/* Writes the batch's headers, and returns what Linux must be told about it. */
struct virtio_net_hdr gso_join(const uint8_t *first, const uint32_t *lengths, uint32_t count, uint8_t headers[GSO_HEADERS]);

/* What is left of a packet that has arrived. */
typedef struct gso_cutter {
    uint8_t headers[GSO_HEADERS];
    uint8_t *frame; /* Null when there is no more. */
    size_t length;  /* Of that frame. */
    size_t rest;    /* Bytes of payload after it. */
} gso_cutter;

/* Does in place what the sender left to its interface: finishes a checksum, or starts cutting a GSO batch. Any other
 * packet is one frame, and one that was left other work is none. */
void gso_start(gso_cutter *cutter, const struct virtio_net_hdr *offload, uint8_t *packet, size_t length);

/* Overwrites the end of the current frame with the headers of the next. */
void gso_advance(gso_cutter *cutter);

#endif
