/* The paths' queues, the notes that they carry, and the receiving half. */
#include "bytes.h"
#include "flowcells_parts.h"

#define NOTES_IN_FLIGHT 4
#define SHORT_FLOWCELL 4 /* Its note, its token and their ACKs take under 3% of a link. */
#define MOST_PER_LENGTH 32 /* Flowcells, since the sender searches those in flight. */
#define FIRST_ALLOWANCE 0.8 /* Of the setting's length: a little over a round trip. */

static uint32_t power_of_two_up_to(uint64_t most)
{
    uint32_t power = 1;
    while (2 * power <= most)
        power *= 2;
    return power;
}

epic_queue_spec flowcell_path_spec(const epic_queue_spec *channel, const flowcell_setting *setting)
{
    epic_queue_spec spec = *channel;
    spec.send_depth = spec.connection.window = flowcells_most_in_flight(setting) + NOTES_IN_FLIGHT;
    /* A NIC acknowledges by itself, so the largest allowance and its notes may arrive before software posts a buffer again. */
    spec.receive_depth = 3 * setting->length + NOTES_IN_FLIGHT;
    spec.reserve = 0;
    return spec;
}

void flowcells_layout(epic_flowcells *self, epic_arena *arena, const epic_queue_spec *channel, const flowcell_setting *setting)
{
    self->setting = *setting;
    self->mtu = channel->connection.mtu;
    self->window = channel->send_depth;
    self->limit = self->incoming_depth = channel->receive_depth;
    self->path_depth = flowcell_path_spec(channel, setting).send_depth;
    self->path_buffers = flowcell_path_spec(channel, setting).receive_depth;
    self->longest = power_of_two_up_to(setting->length);
    self->shortest = power_of_two_up_to(larger(smaller(SHORT_FLOWCELL, setting->length / 4), 2 * setting->length / MOST_PER_LENGTH));
    self->flowcell_capacity = self->window / self->shortest + 2;
    self->allowance = FIRST_ALLOWANCE * setting->length;
    self->random = (uint64_t)channel->connection.peer_address << 32 | channel->connection.source_port;
    self->outgoing = epic_take(arena, self->window, sizeof *self->outgoing);
    self->incoming = epic_take(arena, self->incoming_depth, sizeof *self->incoming);
    self->cells = epic_take(arena, self->flowcell_capacity, sizeof *self->cells);
    self->current = self->paths = epic_take(arena, setting->paths, sizeof *self->paths);
    for (uint32_t i = 0; i < setting->paths; i++) {
        flowcell_path measured, *path = self->paths ? &self->paths[i] : &measured;
        *path = (flowcell_path){.probed_at = EPIC_NEVER, .overtaken_at = EPIC_NEVER};
        /* The first flowcells take the paths in turn, so a short flow needs no notes. */
        path->next_out = path->next_in = i * self->shortest;
        path->length_out = path->length_in = self->shortest;
        path->notes = epic_take(arena, self->path_depth, FLOWCELLS_NOTE_BYTES);
        path->receive_buffers = epic_take(arena, self->path_buffers, self->mtu);
    }
}

static bool take_send(epic_transport *upper, uint32_t queue, const epic_send *send)
{
    (void)queue;
    epic_flowcells *self = (epic_flowcells *)upper;
    self->outgoing[self->posted++ % self->window] = (flowcell_message){(uint8_t *)send->data, send->length, send->immediate};
    return true;
}

static bool take_buffer(epic_transport *upper, uint32_t queue, uint8_t *buffer, uint32_t capacity)
{
    (void)queue, (void)capacity;
    epic_flowcells *self = (epic_flowcells *)upper;
    self->incoming[self->buffers++ % self->incoming_depth] = (flowcell_message){buffer, 0, 0};
    return true;
}

static uint32_t queue_of(const epic_flowcells *self, const flowcell_path *path) { return self->first_queue + (uint32_t)(path - self->paths); }

static uint8_t *path_buffer(const epic_flowcells *self, const flowcell_path *path, uint64_t number)
{
    return path->receive_buffers + number % self->path_buffers * self->mtu;
}

void flowcells_attach(epic_flowcells *self, epic_channel *channel, epic_transport *lower, uint32_t first_queue)
{
    self->upper = (epic_transport){.post_send = take_send, .post_receive = take_buffer};
    self->lower = lower;
    self->channel = channel;
    self->first_queue = first_queue;
    channel_attach(channel, &self->upper, 0);
    EACH_PATH(path, self)
        for (uint32_t i = 0; i < self->path_buffers; i++)
            lower->post_receive(lower, queue_of(self, path), path_buffer(self, path, i), self->mtu);
}

static bool has_room(const epic_flowcells *self, const flowcell_path *path) { return path->posted - path->completed < self->path_depth; }

bool flowcells_post(epic_flowcells *self, flowcell_path *path, const flowcell_message *message, uint64_t now)
{
    if (!has_room(self, path))
        return false;
    if (!path_is_waiting(path))
        path_note_progress(path, now);
    path->posted++;
    epic_send send = {.data = message->data, .length = message->length, .immediate = message->immediate,
                      .has_immediate = message->immediate};
    return self->lower->post_send(self->lower, queue_of(self, path), &send);
}

bool flowcells_post_note(epic_flowcells *self, flowcell_path *path, flowcell_note note, uint64_t now)
{
    if (!has_room(self, path))
        return false;
    uint8_t *bytes = path->notes + path->posted % self->path_depth * FLOWCELLS_NOTE_BYTES;
    store_be64(bytes, note.kind);
    store_be64(bytes + 8, note.number);
    store_be64(bytes + 16, note.limit);
    store_be64(bytes + 24, note.count);
    store_be64(bytes + 32, now);
    return flowcells_post(self, path, &(flowcell_message){bytes, FLOWCELLS_NOTE_BYTES, 0}, now);
}

static void take_note(epic_flowcells *self, flowcell_path *path, const uint8_t *bytes, uint64_t now)
{
    flowcell_note note = {load_be64(bytes), load_be64(bytes + 8), load_be64(bytes + 16), load_be64(bytes + 24), load_be64(bytes + 32)};
    if (note.kind == NOTE_JUMP) {
        path->next_in = note.number;
        path->length_in = (uint32_t)larger(1, smaller(note.count, self->longest));
    } else if (note.kind == NOTE_TOKEN) {
        flowcells_on_token(self, path, &note, now);
    } else if (note.kind == NOTE_ASK) {
        self->asked_limit = larger(self->asked_limit, note.limit);
    } else if (note.kind == NOTE_PROBE) {
        path->messages_in++;
        path->owes_token = true;
    }
}

static void take_message(epic_flowcells *self, flowcell_path *path, const uint8_t *data, const epic_completion *completion)
{
    uint64_t number = path->next_in++;
    flowcell_message *place = &self->incoming[number % self->incoming_depth];
    path->messages_in++;
    path->owes_token |= path->next_in % path->length_in == 0;
    if (number < self->delivered || number >= self->buffers || place->immediate)
        return;
    memcpy(place->data, data, completion->length);
    *place = (flowcell_message){place->data, completion->length, completion->immediate};
    for (; self->delivered < self->buffers && (place = &self->incoming[self->delivered % self->incoming_depth])->immediate;
         self->delivered++)
        channel_on_completion(self->channel, &(epic_completion){EPIC_RECEIVED, 0, place->length, place->immediate});
}

void flowcells_on_completion(epic_flowcells *self, const epic_completion *completion, uint64_t now)
{
    flowcell_path *path = &self->paths[completion->queue - self->first_queue];
    if (completion->event == EPIC_SENT) {
        path->completed++;
        path_note_progress(path, now);
        return;
    }
    uint8_t *buffer = path_buffer(self, path, path->received++);
    if (completion->immediate)
        take_message(self, path, buffer, completion);
    else if (completion->length == FLOWCELLS_NOTE_BYTES)
        take_note(self, path, buffer, now);
    self->lower->post_receive(self->lower, completion->queue, buffer, self->mtu);
}

void flowcells_advance(epic_flowcells *self, uint64_t now)
{
    /* A sender that waits for room times no path, so it would not notice if this answer took a dead one. */
    bool answers = self->asked_limit && self->buffers >= self->asked_limit + self->setting.length;
    self->asked_limit = answers ? 0 : self->asked_limit;
    EACH_PATH(path, self) {
        flowcell_note token = {NOTE_TOKEN, self->delivered, self->buffers, path->messages_in, 0};
        if (path->owes_token || answers)
            path->owes_token = !flowcells_post_note(self, path, token, now);
    }
    flowcells_send(self, now);
}
