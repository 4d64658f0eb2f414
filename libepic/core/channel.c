#include "channel.h"

#include <string.h>

static uint8_t *receive_buffer(const epic_channel *channel, uint64_t number)
{
    size_t index = number % channel->receive_depth;
    return channel->receive_buffers + (channel->buffer_order ? channel->buffer_order[index] : index) * channel->payload;
}

void channel_layout(epic_channel *channel, epic_arena *arena, const epic_queue_spec *spec, uint8_t *send_buffers)
{
    channel->payload = spec->connection.mtu;
    channel->send_depth = spec->send_depth;
    channel->receive_depth = spec->receive_depth;
    channel->limit = UINT64_MAX;
    channel->send_buffers = send_buffers ? send_buffers : epic_take(arena, spec->send_depth, channel->payload);
    channel->receive_buffers = epic_take(arena, spec->receive_depth, channel->payload);
    channel->inbox = epic_take(arena, spec->receive_depth, sizeof *channel->inbox);
}

void channel_attach(epic_channel *channel, epic_transport *transport, uint32_t queue)
{
    channel->transport = transport;
    channel->queue = queue;
    for (uint32_t i = 0; i < channel->receive_depth; i++)
        transport->post_receive(transport, queue, receive_buffer(channel, i), channel->payload);
}

void channel_on_completion(epic_channel *channel, const epic_completion *completion)
{
    if (completion->event == EPIC_SENT) {
        channel->acknowledged++;
    } else if (completion->event == EPIC_RECEIVED) {
        const uint8_t *data = channel->lent ? channel->lent : receive_buffer(channel, channel->arrived);
        channel_message message = {data, completion->length, completion->immediate};
        channel->inbox[channel->arrived++ % channel->receive_depth] = message;
    }
}

void channel_allow_skipping(epic_channel *channel, epic_arena *arena)
{
    channel->buffer_order = epic_take(arena, channel->receive_depth, sizeof *channel->buffer_order);
    for (uint32_t i = 0; channel->buffer_order && i < channel->receive_depth; i++)
        channel->buffer_order[i] = i;
}

void channel_skip_buffer(epic_channel *channel)
{
    uint32_t *order = channel->buffer_order, depth = channel->receive_depth, skipped = order[channel->arrived % depth];
    uint64_t last = channel->released + depth - 1;
    for (uint64_t number = channel->arrived; number < last; number++)
        order[number % depth] = order[(number + 1) % depth];
    order[last % depth] = skipped;
    channel->transport->post_receive(channel->transport, channel->queue, receive_buffer(channel, last), channel->payload);
}

void channel_end_loan(epic_channel *channel)
{
    if (channel->lent && channel->released != channel->arrived) {
        channel_message *newest = &channel->inbox[(channel->arrived - 1) % channel->receive_depth];
        if (newest->data == channel->lent)
            newest->data = memcpy(receive_buffer(channel, channel->arrived - 1), channel->lent, newest->length);
    }
    channel->lent = NULL;
}

void channel_send_part(epic_channel *channel, uint32_t offset, uint32_t length, uint32_t immediate)
{
    epic_send send;
    memset(&send, 0, sizeof send); /* Its padding too, since states are compared as memory. */
    send.data = channel_room(channel) + offset;
    send.length = length;
    send.immediate = immediate;
    send.has_immediate = true;
    channel->sent++;
    channel->transport->post_send(channel->transport, channel->queue, &send);
}

void channel_release(epic_channel *channel)
{
    channel->inbox[channel->released % channel->receive_depth] = (channel_message){0};
    uint8_t *buffer = receive_buffer(channel, channel->released++);
    channel->transport->post_receive(channel->transport, channel->queue, buffer, channel->payload);
}
