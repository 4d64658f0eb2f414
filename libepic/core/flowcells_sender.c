/* The sending half of flowcells: giving flowcells to paths, and releasing them on tokens. */
#include "bytes.h"
#include "flowcells_parts.h"

static void time_flowcells(epic_flowcells *self, flowcell_path *path, const flowcell_note *token, uint64_t now)
{
    for (uint64_t index = self->first_cell; index < self->end_cell; index++) {
        flowcell *cell = flowcell_at(self, index);
        if (cell->path == path && cell->awaited && cell->awaited <= token->count) {
            flowcells_reward_path(self, cell, flowcells_time(self, cell, token->sent_at, now));
            flowcells_on_answer(self, cell->posted_at, now);
            cell->awaited = 0;
            self->in_flight -= cell->length;
        }
    }
    /* The link may be faster than was planned. */
    self->link_free_at = smaller(self->link_free_at, now + flowcells_wire_ns(self, self->in_flight));
}

void flowcells_on_token(epic_flowcells *self, flowcell_path *path, const flowcell_note *token, uint64_t now)
{
    path->confirmed = token->count;
    time_flowcells(self, path, token, now);
    if (path->probed_at != EPIC_NEVER) {
        flowcells_on_answer(self, path->probed_at, now);
        path->probed_at = EPIC_NEVER;
    }
    path_note_progress(path, now);
    self->has_asked &= token->limit <= self->limit;
    self->limit = larger(self->limit, token->limit);
    /* A stalled path may still send from these buffers. The receiver has their numbers, and ignores it. */
    for (; self->released < smaller(token->number, smaller(self->posted, self->assigned)); self->released++)
        channel_on_completion(self->channel, &(epic_completion){.event = EPIC_SENT});
}

static void retire_flowcells(epic_flowcells *self)
{
    for (; self->first_cell < self->end_cell; self->first_cell++) {
        const flowcell *cell = flowcell_at(self, self->first_cell);
        if (cell->end > self->released || cell->awaited)
            return;
    }
}

/* A flowcell's path is chosen as late as can be: when the link has nearly sent the one before it. */
static uint64_t next_start(const epic_flowcells *self)
{
    uint64_t lead = flowcells_wire_ns(self, 1) + flowcells_software_delay(self);
    return self->link_free_at - smaller(self->link_free_at, lead);
}

uint64_t flowcells_deadline(const epic_flowcells *self)
{
    return smaller(flowcells_next_watch(self), self->waits_for_link ? next_start(self) : EPIC_NEVER);
}

bool flowcells_has_backlog(const epic_flowcells *self)
{
    for (uint64_t index = self->first_cell; index < self->end_cell; index++) {
        const flowcell *cell = flowcell_at(self, index);
        if (larger(cell->next, self->released) < smaller(self->posted, cell->end))
            return true;
    }
    return self->assigned < self->posted;
}

static bool send_message(epic_flowcells *self, flowcell *cell, uint64_t now)
{
    flowcell_path *path = cell->path;
    const flowcell_message *message = &self->outgoing[cell->next % self->window];
    /* The rest of its queue is for notes. */
    if (path->posted - path->completed > flowcells_most_in_flight(&self->setting))
        return false;
    flowcell_note jump = {.kind = NOTE_JUMP, .number = cell->next, .count = cell->length};
    if ((path->next_out != cell->next || path->length_out != cell->length) && !flowcells_post_note(self, path, jump, now))
        return false;
    path->next_out = cell->next;
    path->length_out = cell->length;
    if (!flowcells_post(self, path, message, now))
        return false;
    path->next_out = ++cell->next;
    path->messages_out++;
    self->link_free_at = larger(self->link_free_at, now) + (uint64_t)roce_wire_ns(message->length, self->setting.link_rate);
    if (cell->next == cell->end) {
        cell->awaited = path->awaited = path->needed_count = path->messages_out;
        cell->posted_at = now;
        cell->departure = self->link_free_at;
        self->in_flight += cell->length;
    }
    return true;
}

/* Returns whether all of it has been given to a path. */
static bool send_flowcell(epic_flowcells *self, flowcell *cell, uint64_t now)
{
    cell->next = larger(cell->next, smaller(self->released, cell->end));
    while (cell->next < smaller(cell->end, smaller(self->posted, self->limit))) {
        if (!cell->path)
            cell->path = flowcells_next_path(self, cell->length, now);
        bool is_sent = send_message(self, cell, now);
        cell->path->needed_posts = cell->path->posted;
        if (!is_sent)
            return false;
    }
    return cell->next == cell->end;
}

/* Returns null if it is too early for another. */
static flowcell *start_flowcell(epic_flowcells *self, uint64_t now)
{
    if (self->assigned >= smaller(self->posted, self->limit) || self->in_flight >= self->allowance ||
        self->end_cell - self->first_cell == self->flowcell_capacity)
        return NULL;
    if ((self->waits_for_link = now < next_start(self)))
        return NULL;
    flowcell *cell = flowcell_at(self, self->end_cell++);
    uint32_t length = flowcells_next_length(self);
    *cell = (flowcell){.next = self->assigned, .end = self->assigned + length, .length = length, .is_settled = self->is_settled};
    self->assigned = cell->end;
    return cell;
}

void flowcells_send(epic_flowcells *self, uint64_t now)
{
    flowcells_watch_paths(self, now);
    retire_flowcells(self);
    self->waits_for_link = false;
    bool is_sent = true;
    for (uint64_t index = self->first_cell; is_sent && index < self->end_cell; index++)
        is_sent = send_flowcell(self, flowcell_at(self, index), now);
    for (flowcell *cell; is_sent && (cell = start_flowcell(self, now));)
        is_sent = send_flowcell(self, cell, now);
    if (self->posted > self->limit && !self->has_asked) {
        flowcell_path *path = flowcells_next_path(self, 0, now);
        self->has_asked = flowcells_post_note(self, path, (flowcell_note){.kind = NOTE_ASK, .limit = self->limit}, now);
        path->needed_posts = path->posted;
    }
}
