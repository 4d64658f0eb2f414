/* The net plugin: each rank passes its input to the next, dealt out over the channels in messages of many sizes. */
#include "host.h"

#define MESSAGE_BYTES 65536

static const size_t sizes[] = {MESSAGE_BYTES, 1, 0, 4097, 16, MESSAGE_BYTES - 1, 4096};

static size_t size_of(size_t message) { return sizes[message % (sizeof sizes / sizeof *sizes)]; }

static size_t offset_of(size_t message)
{
    size_t offset = 0;
    while (message--)
        offset += size_of(message);
    return offset;
}

static nccl_result register_buffer(plugin *plugin, connection *self)
{
    self->buffer = malloc(STEPS * MESSAGE_BYTES);
    return NET(plugin, reg_mr)(self->comm, self->buffer, STEPS * MESSAGE_BYTES, NCCL_POINTER_HOST, &self->region);
}

/* One thread polls every connection in both directions, so a call that waited for its peer would never return. */
nccl_result connect_ring(communicator *self)
{
    plugin *plugin = &self->plugin;
    uint8_t handles[MAX_CHANNELS][NCCL_HANDLE_SIZE] = {0};
    void *listeners[MAX_CHANNELS], *offload = NULL;
    for (int channel = 0; channel < self->net_channels; channel++)
        TRY(plugin_listen(plugin, false, 0, handles[channel], &listeners[channel]));
    publish(self, "net", "handles", handles, sizeof handles);
    uint8_t *theirs = fetch(self, "net", "handles", (self->rank + 1) % self->ranks, NULL);
    memcpy(handles, theirs, sizeof handles);
    free(theirs);
    for (int open = 0; open < 2 * self->net_channels; nap())
        for (int channel = 0; channel < self->net_channels; channel++) {
            connection *to = &self->to_next[channel], *from = &self->from_previous[channel];
            if (!to->comm)
                TRY(plugin_connect(plugin, handles[channel], &to->comm));
            if (to->comm && !to->buffer && ++open)
                TRY(register_buffer(plugin, to));
            if (!from->comm)
                TRY(NET(plugin, accept)(listeners[channel], &from->comm, &offload));
            if (from->comm && !from->buffer && ++open) {
                TRY(NET(plugin, close_listen)(listeners[channel]));
                TRY(register_buffer(plugin, from));
            }
        }
    return NCCL_SUCCESS;
}

typedef struct pipeline {
    size_t posted, done;
    void *requests[STEPS];
} pipeline;

typedef struct passing {
    communicator *comm;
    const task *task;
    uint8_t *output;
    size_t messages, finished;
} passing;

static nccl_result advance(passing *self, pipeline *line, int channel, bool sends)
{
    plugin *plugin = &self->comm->plugin;
    const connection *link = sends ? &self->comm->to_next[channel] : &self->comm->from_previous[channel];
    size_t channels = (size_t)self->comm->net_channels, total = self->task->size, message;
    for (; (message = line->posted * channels + channel) < self->messages && line->posted < line->done + STEPS; line->posted++) {
        uint8_t *slot = link->buffer + line->posted % STEPS * MESSAGE_BYTES;
        void **request = &line->requests[line->posted % STEPS];
        size_t size = least(size_of(message), total - offset_of(message));
        if (sends)
            TRY(plugin_isend(plugin, link, memcpy(slot, self->task->input + offset_of(message), size), size, request));
        else
            TRY(plugin_irecv(plugin, link, slot, MESSAGE_BYTES, request));
        REQUIRE(*request);
    }
    int done = 0, size = -1;
    if (line->done < line->posted)
        TRY(NET(plugin, test)(line->requests[line->done % STEPS], &done, &size));
    if (!done)
        return NCCL_SUCCESS;
    message = line->done * channels + channel;
    REQUIRE((size_t)size == least(size_of(message), total - offset_of(message)));
    if (!sends) {
        void *slot = link->buffer + line->done % STEPS * MESSAGE_BYTES, *region = link->region, *flush = slot;
        REQUIRE(!NET(plugin, iflush)(link->comm, 1, &slot, &size, &region, &flush) && !flush);
        memcpy(self->output + offset_of(message), slot, (size_t)size);
    }
    line->done++;
    self->finished++;
    return NCCL_SUCCESS;
}

nccl_result pass_messages(communicator *comm, const task *task)
{
    passing self = {comm, task, malloc(task->size), 0, 0};
    while (offset_of(self.messages) < task->size)
        self.messages++;
    pipeline lines[MAX_CHANNELS][2] = {0};
    nccl_result result = NCCL_SUCCESS;
    wait_for_head_start(comm, task);
    for (size_t pass = 0; !result && self.finished < 2 * self.messages; pass++, nap()) {
        for (int each = 0; !result && each < 2 * comm->net_channels; each++)
            result = advance(&self, &lines[each / 2][each % 2], each / 2, each % 2);
        if (!meet_fate(comm, task, pass, self.finished))
            result = NCCL_INTERNAL_ERROR;
    }
    if (!result)
        publish(comm, task->name, "out", self.output, task->size);
    free(self.output);
    return result;
}

/* NCCL frees a buffer before it closes the connection. */
static void close_connection(communicator *comm, connection *self, nccl_close *close)
{
    if (!self->comm)
        return;
    REQUIRE(!NET(&comm->plugin, dereg_mr)(self->comm, self->region));
    free_buffer(comm, self->buffer);
    REQUIRE(!close(self->comm));
}

void close_ring(communicator *self)
{
    for (int channel = 0; channel < self->net_channels; channel++) {
        close_connection(self, &self->from_previous[channel], NET(&self->plugin, close_recv));
        close_connection(self, &self->to_next[channel], NET(&self->plugin, close_send));
    }
}
