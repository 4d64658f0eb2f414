#include "ring.h"

#include "bytes.h"
#include "call.h"

void ring_start(ring_rank *self, const epic_task *task)
{
    const epic_circle *ring = self->ring;
    ring_job *job = &self->job;
    epic_call call = epic_as_carried(&task->call);
    uint64_t total = call.count * (epic_gathers(call.kind) ? ring->size : 1), part = total / ring->size;
    bool is_ring = call.algorithm == EPIC_RING && total && ring->size > 1;

    memset(job, 0, sizeof *job);
    job->source = is_ring ? ring_round : doubling_round;
    job->format = lanes_format(&call, self->group->ranks);
    job->check = task->check ? task->check : 1; /* Flowcells keep 0 for themselves. */
    /* Half a window, so that the other half covers the ACKs' round trip, and nobody waits for room to start. */
    uint64_t chunk = (uint64_t)ring_window(ring, !is_ring) / 2 * (ring->mtu >> job->format.lane_log);
    job->setting = (round_setting){ring, call.kind, self->position, ring_position_of(ring, call.root), total, chunk};
    job->input = (element_range){0, total, (uint8_t *)task->input};
    job->output = (element_range){0, total, task->output};
    element_range *own = epic_gathers(call.kind) || epic_starts_at_root(call.kind) ? &job->input : &job->output;
    if (epic_gathers(call.kind) || epic_scatters(call.kind))
        *own = (element_range){self->rank * part, (self->rank + 1) * part, own->memory};
    else if (epic_has_root(call.kind) && self->rank != call.root)
        own->end = 0;
}

/* The part of a block that lies in a range. */
static element_range overlap(const ring_job *job, element_range range, uint64_t first, uint64_t count)
{
    uint64_t start = larger(first, range.first), end = smaller(first + count, range.end);
    if (start >= end)
        return (element_range){first, first, NULL};
    return (element_range){start, end, range.memory + ((start - range.first) << epic_size_log(job->format.type))};
}

static void take_input(const ring_job *job, uint8_t *lanes, uint64_t first, uint64_t count)
{
    element_range given = overlap(job, job->input, first, count);
    if (given.end - given.first < count)
        memset(lanes, 0, count << job->format.lane_log);
    if (given.memory)
        lanes_encode(&job->format, lanes + ((given.first - first) << job->format.lane_log), given.memory, given.end - given.first);
}

static void finish(const ring_job *job, uint8_t *lanes, uint64_t first, uint64_t count)
{
    element_range wanted = overlap(job, job->output, first, count);
    size_t size = count << epic_size_log(job->format.type);
    if (!wanted.memory)
        return;
    if (job->current.takes_finished) {
        memcpy(wanted.memory, lanes, size);
        return;
    }
    lanes_decode(&job->format, wanted.memory, lanes + ((wanted.first - first) << job->format.lane_log), wanted.end - wanted.first);
    if (job->current.sends_finished)
        memcpy(lanes, wanted.memory, size);
}

static uint32_t wire_size(const ring_job *job, uint64_t count, bool finished)
{
    return (uint32_t)(count << (finished ? epic_size_log(job->format.type) : job->format.lane_log));
}

/* Does the current round's next packet, if what it needs is there. */
static task_state work_on_block(ring_rank *self)
{
    ring_job *job = &self->job;
    const host_round *current = &job->current;
    epic_channel *from = current->takes_from == NO_LINK ? NULL : &self->links[current->takes_from].channel;
    epic_channel *to = current->sends_to == NO_LINK ? NULL : &self->links[current->sends_to].channel;
    const channel_message *taken = from ? channel_peek(from) : NULL;
    if ((from && !taken) || (to && !channel_room(to)))
        return TASK_WAITING;
    uint64_t first = current->first + job->done;
    uint64_t count = smaller(self->ring->mtu >> job->format.lane_log, current->count - job->done);
    uint32_t size = wire_size(job, count, current->takes_finished);
    if (taken && (taken->immediate != job->check || taken->length != size))
        return TASK_FOREIGN_PACKET;

    uint8_t *kept = current->keeps || current->takes_kept ? self->kept + (job->done << job->format.lane_log) : NULL;
    uint8_t *lanes = to ? channel_room(to) : kept ? kept : self->scratch;
    if (current->takes_input)
        take_input(job, lanes, first, count);
    else if (lanes != kept)
        memcpy(lanes, current->takes_kept ? kept : taken->data, size);
    if (taken && (current->takes_input || current->takes_kept))
        lanes_fold(&job->format, lanes, taken->data, size);
    if (current->finishes)
        finish(job, lanes, first, count);
    if (to)
        channel_send(to, wire_size(job, count, current->sends_finished), job->check);
    if (from)
        channel_release(from);
    job->done += count;
    return TASK_DONE;
}

task_state ring_advance(ring_rank *self)
{
    ring_job *job = &self->job;
    for (;;) {
        if (!job->in_round) {
            /* Between calls a rank looks at its links only now and then, so it leaves no flowcells waiting. */
            if (!job->source(&job->setting, job->next_round, &job->current))
                return ring_has_backlog(self) ? TASK_WAITING : TASK_DONE;
            job->next_round++;
            job->done = 0;
            /* An empty call still sends packets, so that ranks meet. Empty rounds of other calls do not. */
            if (!job->current.count && job->setting.total)
                continue;
            job->in_round = true;
        }
        task_state state = work_on_block(self);
        if (state != TASK_DONE)
            return state;
        job->in_round = job->done < job->current.count;
    }
}
