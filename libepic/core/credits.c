#include "credits.h"

#include <string.h>

#define NOTES_IN_FLIGHT 4 /* Together they stand for all of the buffers. */

epic_queue_spec credits_queue_spec(const epic_queue_spec *channel)
{
    epic_queue_spec spec = *channel;
    spec.send_depth += NOTES_IN_FLIGHT;
    spec.receive_depth += NOTES_IN_FLIGHT;
    spec.reserve = 0;
    return spec;
}

void credits_layout(epic_credits *self, epic_channel *channel, epic_arena *arena, const epic_queue_spec *spec)
{
    epic_queue_spec widened = *spec;
    widened.receive_depth = credits_queue_spec(spec).receive_depth;
    channel_layout(channel, arena, &widened, NULL);
    channel_allow_skipping(channel, arena);
    channel->limit = spec->receive_depth;
    self->per_note = spec->receive_depth / NOTES_IN_FLIGHT;
}

void credits_on_completion(epic_credits *self, epic_channel *channel, const epic_completion *completion)
{
    if (completion->immediate) {
        channel_on_completion(channel, completion);
    } else if (completion->event == EPIC_SENT) {
        self->notes_acknowledged++;
    } else {
        channel->limit += self->per_note;
        channel_skip_buffer(channel);
    }
}

void credits_advance(epic_credits *self, epic_channel *channel)
{
    while (self->notes_sent < channel->released / self->per_note && self->notes_sent - self->notes_acknowledged < NOTES_IN_FLIGHT) {
        epic_send note;
        memset(&note, 0, sizeof note); /* Its padding too, since states are compared as memory. */
        note.data = channel->send_buffers;
        self->notes_sent++;
        channel->transport->post_send(channel->transport, channel->queue, &note);
    }
}
