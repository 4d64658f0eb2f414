/* Frames and wake-ups in order of time. Ties keep the order in which they were added, so runs repeat exactly. */
#ifndef LAB_EVENTS_H
#define LAB_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct lab_event {
    uint64_t time, order;
    uint32_t node;
    uint16_t port, length;
    uint8_t *frame; /* Null for a wake-up. Whoever pops the event frees it. */
} lab_event;

typedef struct event_queue {
    lab_event *heap;
    size_t count, capacity;
    uint64_t added;
    bool out_of_memory; /* An event was lost. */
} event_queue;

/* Copies the frame, which may be null. */
void events_add(event_queue *queue, uint64_t time, uint32_t node, uint32_t port, const uint8_t *frame, size_t length);
lab_event events_pop(event_queue *queue);
void events_free(event_queue *queue);

static inline uint64_t events_next_time(const event_queue *queue)
{
    return queue->count ? queue->heap->time : UINT64_MAX;
}

#endif
