#include "sizes.h"

#include <stdlib.h>

#include "bytes.h"
#include "striping.h"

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
    const uint32_t *qpns = member->qpn_count ? locate(self, member->qpns, member->qpn_count, sizeof *qpns) : NULL;
    uint32_t *copy = qpns ? calloc(member->qpn_count, sizeof *copy) : NULL;
    if (copy)
        memcpy(copy, qpns, member->qpn_count * sizeof *copy);
    else if (qpns)
        self->status = EPIC_ERROR_SYSTEM;
    member->qpns = copy;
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

/* Reads the group at `self->at`. Its stripes still point to the caller's groups. */
static void take_group(reader *self, epic_group *copy)
{
    const epic_sizes *sizes = self->sizes;
    size_t head = offsetof(epic_group, everyone), middle = offsetof(epic_group, traffic) - offsetof(epic_group, members);
    size_t tail = offsetof(epic_group, traffic) + sizeof copy->traffic;
    self->left = sizes->group;
    take(self, head, copy, head);
    take(self, sizes->circle, &copy->everyone, sizeof copy->everyone);
    take(self, sizes->circle, &copy->leaders, sizeof copy->leaders);
    take(self, middle, (uint8_t *)copy + offsetof(epic_group, members), middle);
    take(self, sizes->traffic, &copy->traffic, sizeof copy->traffic);
    take_whole(self, (uint8_t *)copy + tail, sizeof *copy - tail);

    epic_circle *everyone = &copy->everyone, *leaders = &copy->leaders;
    everyone->seats = copy_array(self, everyone->seats, everyone->size, sizes->seat, sizeof(epic_seat), take_whole);
    leaders->seats = copy_array(self, leaders->seats, leaders->size, sizes->seat, sizeof(epic_seat), take_whole);
    copy->members = copy_array(self, copy->members, copy->ranks, sizes->member, sizeof(epic_member), take_member);
    copy->rules = copy_array(self, copy->rules, copy->rule_count, sizes->rule, sizeof(epic_rule), take_whole);
    copy->local_fabric = locate(self, copy->local_fabric, 1, 1);
    copy->meeting = locate(self, copy->meeting, 1, 1);
    copy->servers = locate(self, copy->servers, copy->ranks, sizeof *copy->servers);
}

static void copy_stripes(reader *self, epic_group *whole)
{
    epic_stripe *stripes = copy_array(self, whole->stripes, whole->stripe_count, self->sizes->stripe, sizeof *stripes, take_whole);
    whole->stripes = stripes;
    uint32_t servers = whole->servers ? striping_servers(whole) : 0;
    for (uint32_t i = 0; stripes && i < whole->stripe_count; i++) {
        stripes[i].drivers = locate(self, stripes[i].drivers, servers, sizeof *stripes[i].drivers);
        self->at = locate(self, stripes[i].group, 1, self->sizes->group);
        epic_group *group = self->at ? calloc(1, sizeof *group) : NULL;
        if ((stripes[i].group = group)) {
            take_group(self, group);
            group->stripes = NULL; /* A stripe has none. */
        } else if (self->at) {
            self->status = EPIC_ERROR_SYSTEM;
        }
    }
}

epic_status group_copy(epic_group *copy, const void *group, const epic_sizes *sizes, size_t image_size)
{
    *copy = (epic_group){0};
    if (!group || (image_size && image_size < sizes->group))
        return EPIC_OK; /* An empty group is refused later. */
    epic_sizes known; /* It has grown too. Those of the first release do not state their own size. */
    struct_resize(&known, sizeof known, sizes, sizes->sizes ? sizes->sizes : sizeof known);
    reader self = {&known, group, image_size, .at = group};
    take_group(&self, copy);
    copy_stripes(&self, copy);
    return self.status;
}

void group_free(epic_group *copy)
{
    for (uint32_t i = 0; copy->stripes && i < copy->stripe_count; i++)
        if (copy->stripes[i].group) {
            group_free((epic_group *)copy->stripes[i].group);
            free((void *)copy->stripes[i].group);
        }
    free((void *)copy->stripes);
    free((void *)copy->everyone.seats);
    free((void *)copy->leaders.seats);
    for (uint32_t i = 0; copy->members && i < copy->ranks; i++)
        free((void *)copy->members[i].qpns);
    free((void *)copy->members);
    free((void *)copy->rules);
}
