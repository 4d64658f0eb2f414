/* Frames from one writer to one reader, in memory that two processes share. Each works on them where they are. */
#ifndef EPIC_FRAME_RING_H
#define EPIC_FRAME_RING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_RING_HEAD_BYTES 4096

/* One end's view. Positions count bytes, and only grow. */
typedef struct frame_ring {
    struct frame_ring_head *head;
    uint8_t *bytes;
    uint64_t size, own, published, other;
} frame_ring;

/* `memory` starts out as zeros. It has FRAME_RING_HEAD_BYTES and then `size`, which is a power of two. */
frame_ring frame_ring_at(uint8_t *memory, uint64_t size);

/* Room for a frame of up to this length, or null while the ring is full. */
uint8_t *frame_ring_reserve(frame_ring *ring, size_t length);
void frame_ring_commit(frame_ring *ring, size_t length);

/* Shows the reader what has been committed. Returns whether it has asked to be woken. */
bool frame_ring_publish(frame_ring *ring);

/* The oldest frame, or null. It stays valid until frame_ring_release(). */
const uint8_t *frame_ring_peek(frame_ring *ring, size_t *length);
void frame_ring_release(frame_ring *ring, size_t length);

/* Returns false if a frame is already waiting. */
bool frame_ring_ask_for_waking(frame_ring *ring);

#endif
