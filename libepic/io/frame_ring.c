#include "frame_ring.h"

#include <stdatomic.h>

#include "bytes.h"

#define CACHE_LINE 64
#define FRAME_OFFSET 6 /* After its length. A step's payload then begins a cache line. */
#define WRAPS 0        /* In place of a length: the next frame is at the ring's start. */

typedef struct frame_ring_head {
    _Alignas(CACHE_LINE) _Atomic uint64_t written;
    _Alignas(CACHE_LINE) _Atomic uint64_t read;
    _Alignas(CACHE_LINE) _Atomic bool reader_sleeps;
} frame_ring_head;

static uint64_t bytes_for(size_t length) { return divide_up(FRAME_OFFSET + length, CACHE_LINE) * CACHE_LINE; }
static uint64_t offset_of(const frame_ring *ring) { return ring->own & (ring->size - 1); }

frame_ring frame_ring_at(uint8_t *memory, uint64_t size)
{
    return (frame_ring){.head = (frame_ring_head *)memory, .bytes = memory + FRAME_RING_HEAD_BYTES, .size = size};
}

uint8_t *frame_ring_reserve(frame_ring *ring, size_t length)
{
    uint64_t needed = bytes_for(length), left = ring->size - offset_of(ring), skipped = needed > left ? left : 0;
    if (ring->own + skipped + needed - ring->other > ring->size)
        ring->other = atomic_load_explicit(&ring->head->read, memory_order_acquire);
    if (ring->own + skipped + needed - ring->other > ring->size)
        return NULL;
    if (skipped) {
        store32(ring->bytes + offset_of(ring), WRAPS);
        ring->own += skipped;
    }
    return ring->bytes + offset_of(ring) + FRAME_OFFSET;
}

void frame_ring_commit(frame_ring *ring, size_t length)
{
    store32(ring->bytes + offset_of(ring), (uint32_t)length);
    ring->own += length ? bytes_for(length) : 0;
}

bool frame_ring_publish(frame_ring *ring)
{
    if (ring->published == ring->own)
        return false;
    /* The writer stores and then looks, and so does a reader that would sleep, so one of them sees the other. */
    ring->head->written = ring->published = ring->own;
    return ring->head->reader_sleeps && atomic_exchange(&ring->head->reader_sleeps, false);
}

static void advance_reader(frame_ring *ring, uint64_t bytes)
{
    ring->own += bytes;
    atomic_store_explicit(&ring->head->read, ring->own, memory_order_release);
}

const uint8_t *frame_ring_peek(frame_ring *ring, size_t *length)
{
    /* A writer that has scribbled on the ring loses its frames, but cannot lead the reader out of it, or round it. */
    for (int wraps = 0; wraps < 2; wraps++) {
        if (ring->own >= ring->other && ring->own >= (ring->other = atomic_load_explicit(&ring->head->written, memory_order_acquire)))
            return NULL;
        uint64_t left = ring->size - offset_of(ring);
        *length = load32(ring->bytes + offset_of(ring));
        if (*length != WRAPS && bytes_for(*length) <= left)
            return ring->bytes + offset_of(ring) + FRAME_OFFSET;
        advance_reader(ring, left);
    }
    return NULL;
}

void frame_ring_release(frame_ring *ring, size_t length) { advance_reader(ring, bytes_for(length)); }

bool frame_ring_ask_for_waking(frame_ring *ring)
{
    ring->head->reader_sleeps = true;
    return ring->head->written <= ring->own;
}
