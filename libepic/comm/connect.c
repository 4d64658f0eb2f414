/* epic_connect(). The manager speaks gRPC, which a C program should not have to link. So `epicc join` runs beside it:
 * it writes the group to a socket, and holds the lease until that is closed, also by this process's death. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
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
    struct membership *next;
} membership;

/* Those with a socket. A forked child closes its copies, or the lease would last as long as it does. */
static membership *memberships;
static bool is_child_of_member;
static pthread_mutex_t memberships_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_memberships(void) { pthread_mutex_lock(&memberships_lock); }
static void unlock_memberships(void) { pthread_mutex_unlock(&memberships_lock); }

static void disown_memberships(void)
{
    is_child_of_member |= memberships != NULL;
    for (; memberships; memberships = memberships->next)
        close(memberships->socket);
    unlock_memberships();
}

/* It fails only without memory. A child then keeps the lease of a parent that dies, but not of one that closes. */
static void watch_forks(void) { pthread_atfork(lock_memberships, unlock_memberships, disown_memberships); }

/* Returns 0 or an errno. */
static int open_socket(membership *self, int *far_end)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    int ends[2];
    lock_memberships();
    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? errno : 0;
    if (!error) {
        self->socket = ends[0];
        *far_end = ends[1];
        self->next = memberships;
        memberships = self;
    }
    unlock_memberships();
    return error;
}

static void close_socket(membership *self)
{
    lock_memberships();
    membership **link = &memberships;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    shutdown(self->socket, SHUT_RDWR);
    close(self->socket);
    unlock_memberships();
}

/* If the helper has died, its lease lapses, which gives the switches' memory back as well. */
static void report_fallback(void *context) { send(((membership *)context)->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

static void leave(void *context)
{
    membership *self = context;
    if (self->socket >= 0)
        close_socket(self);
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
    int far_end = -1, error = open_socket(self, &far_end);
    if (error)
        return error;
    posix_spawn_file_actions_t actions;
    if (setsockopt(self->socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ANSWER_SECONDS, 0}, sizeof(struct timeval))) {
        error = errno;
    } else if (!(error = posix_spawn_file_actions_init(&actions))) {
        if (!(error = posix_spawn_file_actions_adddup2(&actions, far_end, STDIN_FILENO)) &&
            !(error = posix_spawn_file_actions_adddup2(&actions, far_end, STDOUT_FILENO)))
            error = posix_spawn(&self->helper, "/bin/sh", &actions, NULL, arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    close(far_end);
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
    int error = spawn_helper(self, rank, ranks);
    if (error) {
        char reason[NETWORK_ERROR_SIZE];
        snprintf(reason, sizeof reason, "cannot start `epicc join`: %s", strerror(error));
        return comm_refuse(EPIC_ERROR_SYSTEM, reason, comm);
    }
    if (!read_all(self->socket, &header, sizeof header))
        return comm_refuse(EPIC_ERROR_SYSTEM, "`epicc join` gave no answer: see what it printed, put epicc on PATH, "
                                              "or set EPIC_JOIN", comm);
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
    /* It would take the name of its parent's next group. */
    if (is_child_of_member)
        return comm_refuse(EPIC_ERROR_ARGUMENT, "the parent process is in this job, and a forked child cannot join it too", comm);
    membership *self = calloc(1, sizeof *self);
    if (!self)
        return comm_refuse(EPIC_ERROR_SYSTEM, "out of memory", comm);
    self->socket = -1;
    epic_status status = join(self, rank, ranks, options, comm);
    if (*comm)
        comm_set_keeper(*comm, (comm_keeper){report_fallback, leave, self});
    else
        leave(self);
    return status;
}
