/* One-packet messages on a reliable connection, through rings of buffers. What arrives waits until it is released. */
#ifndef EPIC_CHANNEL_H
#define EPIC_CHANNEL_H

#include "arena.h"
#include "transport.h"

typedef struct channel_message {
    const uint8_t *data;
    uint32_t length, immediate;
} channel_message;

typedef struct epic_channel {
    epic_transport *transport;
    uint32_t queue, payload, send_depth, receive_depth;
    uint64_t sent, acknowledged, arrived, released;
    uint64_t limit; /* Of `sent`. */
    uint8_t *send_buffers, *receive_buffers;
    uint32_t *buffer_order; /* Null while message n has buffer n. */
    channel_message *inbox;
    const uint8_t *lent; /* If not null, the next message is here and not in its buffer. */
} epic_channel;

/* Channels that always send the same messages may share `send_buffers`; null gives this one its own. */
void channel_layout(epic_channel *channel, epic_arena *arena, const epic_queue_spec *spec, uint8_t *send_buffers);
void channel_attach(epic_channel *channel, epic_transport *transport, uint32_t queue);
void channel_on_completion(epic_channel *channel, const epic_completion *completion);

/* The buffer that channel_send() will send, or null while all are in use. */
static inline uint8_t *channel_room(const epic_channel *channel)
{
    if (channel->sent - channel->acknowledged == channel->send_depth || channel->sent == channel->limit)
        return NULL;
    return channel->send_buffers + channel->sent % channel->send_depth * channel->payload;
}

void channel_send_part(epic_channel *channel, uint32_t offset, uint32_t length, uint32_t immediate);
static inline void channel_send(epic_channel *channel, uint32_t length, uint32_t immediate) { channel_send_part(channel, 0, length, immediate); }

/* The oldest message that has not been released, or null. */
static inline const channel_message *channel_peek(const epic_channel *channel)
{
    return channel->released == channel->arrived ? NULL : &channel->inbox[channel->released % channel->receive_depth];
}

void channel_release(epic_channel *channel);

/* Call this after channel_layout(), if channel_skip_buffer() may be called. */
void channel_allow_skipping(epic_channel *channel, epic_arena *arena);

/* Something that is no message has taken the next receive buffer. Posts that again, behind the others. */
void channel_skip_buffer(epic_channel *channel);

/* Copies the lent message to its buffer, unless it has been released. */
void channel_end_loan(epic_channel *channel);

#endif
