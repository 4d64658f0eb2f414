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

#include "joiner.h"
#include "sizes.h"

#define REVISION "2" /* As in epic/control/messages.py. */
#define ANSWER_SECONDS 660 /* Longer than `epicc join` waits for the other ranks. */
#define SEND_SECONDS 1
#define MAX_NAME_LENGTH 64
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789."

typedef struct membership {
    pid_t helper;
    joiner joiner; /* Its socket is negative in a forked child. */
    char *job;
    char subgroup[MAX_NAME_LENGTH + 13]; /* NAME:JOB_RANK, or empty for a group of the whole job. */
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
        if (each->joiner.socket >= 0)
            close(each->joiner.socket);
        each->joiner.socket = -1;
    }
    unlock_memberships();
}

static bool is_parents_job(const char *job)
{
    bool found = false;
    lock_memberships();
    for (membership *each = memberships; each && !found; each = each->next)
        found = each->joiner.socket < 0 && !strcmp(each->job, job);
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
        self->joiner.socket = ends[0];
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
    shutdown(self->joiner.socket, SHUT_RDWR);
    close(self->joiner.socket);
    unlock_memberships();
}

static void stop_reporting(void *context) { joiner_stop(&((membership *)context)->joiner); }

static void leave(void *context)
{
    membership *self = context;
    if (self->joiner.socket >= 0)
        close_socket(self);
    while (self->helper > 0 && waitpid(self->helper, NULL, 0) < 0 && errno == EINTR) {}
    free(self->joiner.image);
    free(self->job);
    free(self);
}

static bool limit_wait(int socket, int option, time_t seconds)
{
    return !setsockopt(socket, SOL_SOCKET, option, &(struct timeval){seconds, 0}, sizeof(struct timeval));
}

static int spawn_helper(membership *self, uint32_t rank, uint32_t ranks, bool is_reproducible)
{
    static uint32_t connections;
    char numbers[3][12];
    snprintf(numbers[0], sizeof *numbers, "%u", rank);
    snprintf(numbers[1], sizeof *numbers, "%u", ranks);
    if (!*self->subgroup)
        snprintf(numbers[2], sizeof *numbers, "%u", __atomic_fetch_add(&connections, 1, __ATOMIC_RELAXED));
    int far_end = -1, error = open_socket(self, &far_end);
    if (error)
        return error;
    /* All helpers of a process join under one name, so that the manager knows which run they are of. */
    char process[32];
    snprintf(process, sizeof process, "%llx-%d", first_connection_ns, (int)getpid());
    char *script = "unset LD_PRELOAD; export EPIC_JOIN_FOR=$1 EPIC_JOIN_REVISION=" REVISION " EPIC_JOIN_REPRODUCIBLE=$2; shift 2; "
                   "eval exec \"${EPIC_JOIN:-epicc join}\" '\"$@\"'";
    char *arguments[] = {"sh", "-c", script, "sh", process, is_reproducible ? "1" : "", numbers[0], numbers[1],
                         *self->subgroup ? self->subgroup : numbers[2], NULL};
    posix_spawn_file_actions_t actions;
    if (!limit_wait(self->joiner.socket, SO_RCVTIMEO, ANSWER_SECONDS) || !limit_wait(self->joiner.socket, SO_SNDTIMEO, SEND_SECONDS)) {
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

static epic_status join(membership *self, uint32_t rank, uint32_t ranks, epic_options chosen, epic_comm **comm)
{
    const char *tolerance = getenv("EPIC_TOLERANCE"), *reproducible = getenv("EPIC_REPRODUCIBLE"); /* `epicc join` checks them. */
    if (!chosen.tolerance && tolerance && !strcasecmp(tolerance, "ring"))
        chosen.tolerance = EPIC_TOLERANCE_RING;
    chosen.reproducible = chosen.reproducible || (reproducible && !strcmp(reproducible, "1"));
    chosen.fresh_switches = 1; /* The manager gives every group a new epoch. */
    int error = spawn_helper(self, rank, ranks, chosen.reproducible);
    if (!error)
        return joiner_open(&self->joiner, rank, chosen, comm);
    char reason[NETWORK_ERROR_SIZE];
    snprintf(reason, sizeof reason, "cannot start `epicc join`: %s", strerror(error));
    return comm_refuse(EPIC_ERROR_SYSTEM, reason, comm);
}

/* `name` is null for a group of the whole job. */
static epic_status connect_group(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks, const epic_options *options,
                                 epic_comm **comm, const epic_sizes *sizes)
{
    if (!comm)
        return EPIC_ERROR_ARGUMENT;
    if (rank >= ranks)
        return comm_refuse(EPIC_ERROR_ARGUMENT, "the group has no such rank", comm);
    if (name && (!*name || strlen(name) > MAX_NAME_LENGTH || name[strspn(name, NAME_CHARACTERS)]))
        return comm_refuse(EPIC_ERROR_ARGUMENT, "a subgroup's name has 1 to 64 letters, digits and dots", comm);
    epic_options chosen;
    if (!struct_resize(&chosen, sizeof chosen, options, sizes->options))
        return comm_refuse(EPIC_ERROR_ARGUMENT, UNKNOWN_FIELDS, comm);
    const char *key = getenv("EPIC_JOB") ? getenv("EPIC_JOB") : "";
    membership *self = calloc(1, sizeof *self);
    if (!self || !(self->job = strndup(key, strcspn(key, "/@")))) { /* As job_of() in epic/control/messages.py. */
        free(self);
        return comm_refuse(EPIC_ERROR_SYSTEM, "out of memory", comm);
    }
    self->joiner = (joiner){.socket = -1, .stop_event = -1};
    if (name)
        snprintf(self->subgroup, sizeof self->subgroup, "%s:%u", name, job_rank);
    epic_status status;
    if (is_parents_job(self->job)) /* The child would take the name of its parent's next group. */
        status = comm_refuse(EPIC_ERROR_ARGUMENT, "the parent process is in this job, and a forked child cannot join it too", comm);
    else
        status = join(self, rank, ranks, chosen, comm);
    if (*comm)
        comm_set_keeper(*comm, (comm_keeper){stop_reporting, leave, self});
    else
        leave(self);
    return status;
}

epic_status epic_connect_sized(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm,
                               const epic_sizes *sizes)
{
    return connect_group(NULL, rank, rank, ranks, options, comm, sizes);
}

epic_status epic_connect_subgroup_sized(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks,
                                        const epic_options *options, epic_comm **comm, const epic_sizes *sizes)
{
    return connect_group(name ? name : "", job_rank, rank, ranks, options, comm, sizes);
}
