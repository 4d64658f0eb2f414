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
#include <time.h>
#include <unistd.h>

#include "image.h"
#include "network.h"
#include "sizes.h"

#define MAX_IMAGE_BYTES (64u << 20)
#define OTHER_VERSION "`epicc join` is of another version than this library"
#define REVISION "2" /* As in epic/control/messages.py. */
#define ANSWER_SECONDS 660 /* Longer than `epicc join` waits for the other ranks. */

typedef struct membership {
    pid_t helper;
    int socket; /* Negative in a forked child. */
    char *job;
    uint8_t *image;
    struct membership *next;
} membership;

/* A forked child closes its copies of their sockets, or the leases would last as long as the child does. */
static membership *memberships;
static pthread_mutex_t memberships_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_memberships(void) { pthread_mutex_lock(&memberships_lock); }
static void unlock_memberships(void) { pthread_mutex_unlock(&memberships_lock); }

static void disown_memberships(void)
{
    for (membership *each = memberships; each; each = each->next) {
        if (each->socket >= 0)
            close(each->socket);
        each->socket = -1;
    }
    unlock_memberships();
}

static bool is_parents_job(const char *job)
{
    bool found = false;
    lock_memberships();
    for (membership *each = memberships; each && !found; each = each->next)
        found = each->socket < 0 && !strcmp(each->job, job);
    unlock_memberships();
    return found;
}

static unsigned long long first_connection_ns;

static void prepare_process(void)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    first_connection_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    /* This fails only without memory. Then a parent's lease outlives its death for as long as a child does. */
    pthread_atfork(lock_memberships, unlock_memberships, disown_memberships);
}

/* Returns 0 or an errno. */
static int open_socket(membership *self, int *far_end)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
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
    free(self->job);
    free(self);
}

static int spawn_helper(membership *self, uint32_t rank, uint32_t ranks)
{
    static uint32_t connections;
    char numbers[3][12];
    snprintf(numbers[0], sizeof *numbers, "%u", rank);
    snprintf(numbers[1], sizeof *numbers, "%u", ranks);
    snprintf(numbers[2], sizeof *numbers, "%u", __atomic_fetch_add(&connections, 1, __ATOMIC_RELAXED));
    int far_end = -1, error = open_socket(self, &far_end);
    if (error)
        return error;
    /* All helpers of a process join under one name, so that the manager knows which run they are of. */
    char process[32];
    snprintf(process, sizeof process, "%llx-%d", first_connection_ns, (int)getpid());
    char *script = "unset LD_PRELOAD; export EPIC_JOIN_FOR=$1 EPIC_JOIN_REVISION=" REVISION "; shift; "
                   "eval exec \"${EPIC_JOIN:-epicc join}\" '\"$@\"'";
    char *arguments[] = {"sh", "-c", script, "sh", process, numbers[0], numbers[1], numbers[2], NULL};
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

static epic_status open_image(const uint8_t *image, const image_header *header, uint32_t rank, const epic_options *options,
                              epic_comm **comm)
{
    epic_sizes sizes = first_sizes;
    size_t start = 0;
    if (header->version == IMAGE_WITH_SIZES) {
        struct_resize(&sizes, sizeof sizes, image, header->size);
        start = sizes.sizes;
        struct_resize(&sizes, sizeof sizes, image, start < header->size ? start : 0); /* Without the group's first bytes. */
    }
    epic_group group;
    epic_status status = group_copy(&group, start < header->size ? image + start : NULL, &sizes, header->size - start);
    if (status)
        comm_refuse(status, status == EPIC_ERROR_SYSTEM ? "out of memory" : OTHER_VERSION, comm);
    else
        status = epic_open(group.rules || !group.rule_count ? &group : NULL, rank, options, comm);
    group_free(&group);
    return status;
}

static epic_status join(membership *self, uint32_t rank, uint32_t ranks, epic_options chosen, epic_comm **comm)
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
    if (header.version < IMAGE_OF_FIRST_SIZES || header.version > IMAGE_WITH_SIZES || header.size > MAX_IMAGE_BYTES)
        return comm_refuse(EPIC_ERROR_SYSTEM, OTHER_VERSION, comm);
    if (!(self->image = calloc(1, header.size + 1)) || !read_all(self->socket, self->image, header.size))
        return comm_refuse(EPIC_ERROR_SYSTEM, "cannot read the group from `epicc join`", comm);
    if (header.status)
        return comm_refuse((epic_status)header.status, (char *)self->image, comm);
    chosen.min_retransmit_ns = chosen.min_retransmit_ns ? chosen.min_retransmit_ns : header.min_retransmit_ns;
    const char *tolerance = getenv("EPIC_TOLERANCE"); /* `epicc join` has checked it, and passed a number on. */
    if (!chosen.tolerance && tolerance && !strcasecmp(tolerance, "ring"))
        chosen.tolerance = EPIC_TOLERANCE_RING;
    chosen.fresh_switches = 1; /* The manager gives every group a new epoch. */
    return open_image(self->image, &header, rank, &chosen, comm);
}

epic_status epic_connect_sized(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm,
                               const epic_sizes *sizes)
{
    if (!comm)
        return EPIC_ERROR_ARGUMENT;
    if (rank >= ranks)
        return comm_refuse(EPIC_ERROR_ARGUMENT, "the group has no such rank", comm);
    epic_options chosen;
    if (!struct_resize(&chosen, sizeof chosen, options, sizes->options))
        return comm_refuse(EPIC_ERROR_ARGUMENT, UNKNOWN_FIELDS, comm);
    const char *key = getenv("EPIC_JOB") ? getenv("EPIC_JOB") : "";
    membership *self = calloc(1, sizeof *self);
    if (!self || !(self->job = strndup(key, strcspn(key, "/@")))) { /* As job_of() in epic/control/messages.py. */
        free(self);
        return comm_refuse(EPIC_ERROR_SYSTEM, "out of memory", comm);
    }
    self->socket = -1;
    epic_status status;
    if (is_parents_job(self->job)) /* The child would take the name of its parent's next group. */
        status = comm_refuse(EPIC_ERROR_ARGUMENT, "the parent process is in this job, and a forked child cannot join it too", comm);
    else
        status = join(self, rank, ranks, chosen, comm);
    if (*comm)
        comm_set_keeper(*comm, (comm_keeper){report_fallback, leave, self});
    else
        leave(self);
    return status;
}
