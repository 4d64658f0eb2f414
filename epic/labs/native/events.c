#include "events.h"

#include <stdlib.h>
#include <string.h>

static bool precedes(const lab_event *a, const lab_event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static bool make_room(event_queue *queue)
{
    if (queue->count < queue->capacity)
        return true;
    size_t capacity = 2 * queue->capacity + 64;
    lab_event *heap = realloc(queue->heap, capacity * sizeof *heap);
    if (heap) {
        queue->heap = heap;
        queue->capacity = capacity;
    }
    return heap;
}

void events_add(event_queue *queue, uint64_t time, uint32_t node, uint32_t port, const uint8_t *frame, size_t length)
{
    lab_event event = {time, queue->added++, node, (uint16_t)port, (uint16_t)length, NULL};
    if (!make_room(queue) || (frame && !(event.frame = malloc(length)))) {
        queue->out_of_memory = true;
        return;
    }
    if (frame)
        memcpy(event.frame, frame, length);
    size_t at = queue->count++;
    for (; at && precedes(&event, &queue->heap[(at - 1) / 2]); at = (at - 1) / 2)
        queue->heap[at] = queue->heap[(at - 1) / 2];
    queue->heap[at] = event;
}

lab_event events_pop(event_queue *queue)
{
    lab_event *heap = queue->heap, first = heap[0], last = heap[--queue->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < queue->count; at = child) {
        child += child + 1 < queue->count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void events_free(event_queue *queue)
{
    for (size_t i = 0; i < queue->count; i++)
        free(queue->heap[i].frame);
    free(queue->heap);
}
