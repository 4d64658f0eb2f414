#include "sizes.h"

#include <stdlib.h>

#include "bytes.h"

typedef struct reader {
    const epic_sizes *sizes;
    const uint8_t *image;
    size_t image_size;
    const uint8_t *at; /* In the struct that is being read. */
    size_t left;
    epic_status status;
} reader;

bool struct_resize(void *to, size_t room, const void *from, size_t size)
{
    memset(to, 0, room);
    if (!from)
        return true;
    memcpy(to, from, smaller(room, size));
    for (size_t at = room; at < size; at++)
        if (((const uint8_t *)from)[at])
            return false;
    return true;
}

/* A struct inside another moves the fields after it when it grows, so the outer one is read piece by piece. */
static void take(reader *self, size_t size, void *to, size_t room)
{
    size = smaller(size, self->left);
    if (!struct_resize(to, room, self->at, size))
        self->status = EPIC_ERROR_ARGUMENT;
    self->at += size;
    self->left -= size;
}

static const void *locate(const reader *self, const void *pointer, uint32_t count, size_t size)
{
    uintptr_t start = (uintptr_t)pointer;
    if (!self->image_size || !pointer)
        return pointer;
    bool fits = start % 8 == 0 && start <= self->image_size && size && count <= (self->image_size - start) / size;
    return fits ? self->image + start : NULL;
}

static void take_whole(reader *self, void *to, size_t room) { take(self, self->left, to, room); }

static void take_member(reader *self, void *to, size_t room)
{
    epic_member *member = to;
    take(self, offsetof(epic_member, tree), member, offsetof(epic_member, tree));
    take(self, self->sizes->connection, &member->tree, sizeof member->tree);
    take_whole(self, (uint8_t *)to + offsetof(epic_member, qpn_count), room - offsetof(epic_member, qpn_count));
    member->qpns = locate(self, member->qpns, member->qpn_count, sizeof *member->qpns);
}

static void *copy_array(reader *self, const void *array, uint32_t count, size_t size, size_t room,
                        void (*take_item)(reader *, void *, size_t))
{
    if (!count || !(self->at = locate(self, array, count, size)))
        return NULL;
    uint8_t *copy = calloc(count, room);
    if (!copy)
        self->status = EPIC_ERROR_SYSTEM;
    for (uint32_t i = 0; copy && i < count; i++) {
        self->left = size;
        take_item(self, copy + i * room, room);
    }
    return copy;
}

epic_status group_copy(epic_group *copy, const void *group, const epic_sizes *sizes, size_t image_size)
{
    *copy = (epic_group){0};
    if (!group || (image_size && image_size < sizes->group))
        return EPIC_OK; /* An empty group is refused later. */
    reader self = {sizes, group, image_size, .at = group, .left = sizes->group};
    size_t head = offsetof(epic_group, everyone), middle = offsetof(epic_group, traffic) - offsetof(epic_group, members);
    size_t tail = offsetof(epic_group, traffic) + sizeof copy->traffic;
    take(&self, head, copy, head);
    take(&self, sizes->circle, &copy->everyone, sizeof copy->everyone);
    take(&self, sizes->circle, &copy->leaders, sizeof copy->leaders);
    take(&self, middle, (uint8_t *)copy + offsetof(epic_group, members), middle);
    take(&self, sizes->traffic, &copy->traffic, sizeof copy->traffic);
    take_whole(&self, (uint8_t *)copy + tail, sizeof *copy - tail);

    epic_circle *everyone = &copy->everyone, *leaders = &copy->leaders;
    everyone->seats = copy_array(&self, everyone->seats, everyone->size, sizes->seat, sizeof(epic_seat), take_whole);
    leaders->seats = copy_array(&self, leaders->seats, leaders->size, sizes->seat, sizeof(epic_seat), take_whole);
    copy->members = copy_array(&self, copy->members, copy->ranks, sizes->member, sizeof(epic_member), take_member);
    copy->rules = copy_array(&self, copy->rules, copy->rule_count, sizes->rule, sizeof(epic_rule), take_whole);
    copy->local_fabric = locate(&self, copy->local_fabric, 1, 1);
    return self.status;
}

void group_free(epic_group *copy)
{
    free((void *)copy->everyone.seats);
    free((void *)copy->leaders.seats);
    free((void *)copy->members);
    free((void *)copy->rules);
}
