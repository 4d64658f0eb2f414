/* The sending half of flowcells: giving flowcells to paths, releasing them on tokens, and failing over. */
#include "bytes.h"
#include "flowcells_parts.h"
#include "roce.h"

static flowcell *flowcell_at(const epic_flowcells *self, uint64_t index) { return &self->cells[index % self->flowcell_capacity]; }

void flowcells_on_token(epic_flowcells *self, flowcell_path *path, const flowcell_note *token, uint64_t now)
{
    path->confirmed = token->count;
    path->last_progress = now;
    for (flowcell *cell = self->cells; cell < self->cells + self->flowcell_capacity; cell++) {
        if (cell->path == path && cell->awaited && cell->awaited <= token->count) {
            path_note_token(self, path, cell->departure, token->sent_at, now);
            cell->awaited = 0;
        }
    }
    self->has_asked &= token->limit <= self->limit;
    self->limit = larger(self->limit, token->limit);
    /* A stalled path may still send from these buffers. The receiver has their numbers, and ignores it. */
    while (self->released < smaller(token->number, self->posted)) {
        channel_on_completion(self->channel, &(epic_completion){.event = EPIC_SENT});
        if (++self->released % self->setting.length == 0)
            *flowcell_at(self, self->released / self->setting.length - 1) = (flowcell){0};
    }
}

static bool has_spare_path(const epic_flowcells *self)
{
    uint32_t usable = 0;
    EACH_PATH(path, self)
        usable += !path->is_set_aside;
    return usable > 1;
}

static void set_aside(epic_flowcells *self, flowcell_path *path)
{
    path->is_set_aside = true;
    self->stalls++;
    self->has_asked = false;
    for (flowcell *cell = self->cells; cell < self->cells + self->flowcell_capacity; cell++)
        if (cell->path == path)
            *cell = (flowcell){0};
}

/* The queue pair of a path that was set aside keeps retrying. Once it has caught up, the path works again. */
static void watch_paths(epic_flowcells *self, uint64_t now)
{
    EACH_PATH(path, self) {
        if (!path_is_waiting(path))
            path->is_set_aside = false;
        else if (!path->is_set_aside && now >= path_stall_time(self, path) && has_spare_path(self))
            set_aside(self, path);
    }
}

uint64_t flowcells_deadline(const epic_flowcells *self)
{
    uint64_t deadline = EPIC_NEVER;
    EACH_PATH(path, self)
        if (path_is_waiting(path) && !path->is_set_aside)
            deadline = smaller(deadline, path_stall_time(self, path));
    return has_spare_path(self) ? deadline : EPIC_NEVER;
}

bool flowcells_has_backlog(const epic_flowcells *self)
{
    uint64_t length = self->setting.length;
    for (uint64_t index = self->released / length; larger(index * length, self->released) < self->posted; index++)
        if (flowcell_at(self, index)->next < smaller(self->posted, (index + 1) * length))
            return true;
    return false;
}

static bool send_message(epic_flowcells *self, flowcell *cell, uint64_t now)
{
    flowcell_path *path = cell->path;
    const flowcell_message *message = &self->outgoing[cell->next % self->window];
    /* A flowcell and its note in flight fill an idle path, and keep queues so short that a collision shows soon. */
    if (path->posted - path->completed > self->setting.length)
        return false;
    if (path->next_out != cell->next && !flowcells_post_note(self, path, (flowcell_note){.kind = NOTE_JUMP, .number = cell->next}, now))
        return false;
    path->next_out = cell->next;
    if (!flowcells_post(self, path, message, now))
        return false;
    path->next_out = ++cell->next;
    path->messages_out++;
    self->link_free_at = larger(self->link_free_at, now) + (uint64_t)roce_wire_ns(message->length, self->setting.link_rate);
    if (cell->next % self->setting.length == 0) {
        cell->awaited = path->awaited = path->messages_out;
        cell->departure = self->link_free_at;
    }
    return true;
}

void flowcells_send(epic_flowcells *self, uint64_t now)
{
    watch_paths(self, now);
    uint64_t length = self->setting.length, end = smaller(self->posted, self->limit);
    for (uint64_t index = self->released / length; larger(index * length, self->released) < end; index++) {
        flowcell *cell = flowcell_at(self, index);
        if (!cell->path)
            *cell = (flowcell){.path = path_for_next_flowcell(self, now), .next = index * length};
        cell->next = larger(cell->next, self->released);
        /* A flowcell's path is chosen as late as can be, when the one before it is on its way. */
        while (cell->next < smaller(end, (index + 1) * length))
            if (!send_message(self, cell, now))
                return;
    }
    if (self->posted > self->limit && !self->has_asked)
        self->has_asked = flowcells_post_note(self, path_for_next_flowcell(self, now), (flowcell_note){.kind = NOTE_ASK, .limit = self->limit}, now);
}
