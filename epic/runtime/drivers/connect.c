/* epic_connect(). The manager speaks gRPC, which a C program should not have to link. So `epicc join` runs beside it:
 * it writes the group to a socket, and holds the lease until that is closed, also by this process's death. */
#define _GNU_SOURCE
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "network.h"

#define MAX_IMAGE_BYTES (64u << 20)
#define ANSWER_SECONDS 660 /* Longer than `epicc join` waits for the other ranks. */

/* Then come `size` bytes: a message if `status` is set, else an epic_group whose pointers are offsets from its start.
 * runtime/image.py writes both. */
typedef struct image_header {
    uint32_t version, status;
    uint64_t size, min_retransmit_ns;
} image_header;

typedef struct membership {
    pid_t helper;
    int socket;
    uint8_t *image;
} membership;

static void leave(void *resource)
{
    membership *self = resource;
    if (self->socket >= 0)
        close(self->socket);
    while (self->helper > 0 && waitpid(self->helper, NULL, 0) < 0 && errno == EINTR) {}
    free(self->image);
    free(self);
}

static int spawn_helper(membership *self, uint32_t rank, uint32_t ranks)
{
    static uint32_t connections;
    char numbers[3][12];
    snprintf(numbers[0], sizeof *numbers, "%u", rank);
    snprintf(numbers[1], sizeof *numbers, "%u", ranks);
    snprintf(numbers[2], sizeof *numbers, "%u", __atomic_fetch_add(&connections, 1, __ATOMIC_RELAXED));
    char *script = "unset LD_PRELOAD; eval exec \"${EPIC_JOIN:-epicc join}\" '\"$@\"'";
    char *arguments[] = {"sh", "-c", script, "sh", numbers[0], numbers[1], numbers[2], NULL};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return errno;
    self->socket = ends[0];
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ANSWER_SECONDS, 0}, sizeof(struct timeval));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int error = posix_spawn(&self->helper, "/bin/sh", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return error;
}

static bool read_all(int socket, void *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(socket, (char *)to + done, size - done);
        if (got <= 0 && !(got < 0 && errno == EINTR))
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

/* Turns an offset into a pointer. Null stays null, and so does what would reach outside the image. */
static const void *locate(const uint8_t *image, uint64_t size, const void *offset, uint64_t bytes)
{
    uintptr_t start = (uintptr_t)offset;
    return start && start % 8 == 0 && start <= size && bytes <= size - start ? image + start : NULL;
}

static const epic_group *relocate(uint8_t *image, uint64_t size)
{
    epic_group *group = (epic_group *)image;
    if (size < sizeof *group)
        return NULL;
    group->members = locate(image, size, group->members, group->ranks * sizeof *group->members);
    for (epic_member *each = (epic_member *)group->members; each && each < group->members + group->ranks; each++)
        each->qpns = locate(image, size, each->qpns, each->qpn_count * sizeof *each->qpns);
    group->everyone.seats = locate(image, size, group->everyone.seats, group->everyone.size * sizeof(epic_seat));
    group->leaders.seats = locate(image, size, group->leaders.seats, group->leaders.size * sizeof(epic_seat));
    group->rules = locate(image, size, group->rules, group->rule_count * sizeof *group->rules);
    group->local_fabric = locate(image, size, group->local_fabric, 1);
    return group->rules || !group->rule_count ? group : NULL;
}

static epic_status join(membership *self, uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm)
{
    image_header header;
    if (spawn_helper(self, rank, ranks) || !read_all(self->socket, &header, sizeof header))
        return comm_refuse(EPIC_ERROR_SYSTEM, "`epicc join` gave no answer: put epicc on PATH, or set EPIC_JOIN", comm);
    if (header.version != EPIC_API_VERSION || header.size > MAX_IMAGE_BYTES)
        return comm_refuse(EPIC_ERROR_SYSTEM, "`epicc join` is of another version than this library", comm);
    if (!(self->image = calloc(1, header.size + 1)) || !read_all(self->socket, self->image, header.size))
        return comm_refuse(EPIC_ERROR_SYSTEM, "cannot read the group from `epicc join`", comm);
    if (header.status)
        return comm_refuse((epic_status)header.status, (char *)self->image, comm);
    epic_options chosen = options ? *options : (epic_options){0};
    chosen.min_retransmit_ns = chosen.min_retransmit_ns ? chosen.min_retransmit_ns : header.min_retransmit_ns;
    chosen.fresh_switches = 1; /* The manager gives every group a new epoch. */
    return epic_open(relocate(self->image, header.size), rank, &chosen, comm);
}

epic_status epic_connect(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm)
{
    if (!comm)
        return EPIC_ERROR_ARGUMENT;
    if (rank >= ranks)
        return comm_refuse(EPIC_ERROR_ARGUMENT, "the group has no such rank", comm);
    membership *self = calloc(1, sizeof *self);
    if (!self)
        return comm_refuse(EPIC_ERROR_SYSTEM, "out of memory", comm);
    self->socket = -1;
    epic_status status = join(self, rank, ranks, options, comm);
    if (*comm)
        comm_on_close(*comm, leave, self);
    else
        leave(self);
    return status;
}
