#define _GNU_SOURCE
#include "server.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bytes.h"
#include "call.h"
#include "meeting.h"
#include "packet_port.h"

#define LOOK_MS 20
#define MEETING_LOOK_MS 1
#define HEADER_BYTES ((size_t)1 << 20)

typedef struct server_place {
    pthread_mutex_t presence; /* Its rank holds it, so that the kernel tells the others of that rank's death. */
    _Atomic bool is_taken, has_entered;
    _Atomic uint64_t barriers, beats;
    _Atomic epic_status failure;
    char reason[NETWORK_ERROR_SIZE];
    epic_call call;
} server_place;

struct server_memory {
    _Atomic uint32_t changes; /* A futex. */
    server_place places[];
};

_Static_assert(sizeof(server_memory) + WIRE_MAX_RANKS_PER_HOST * sizeof(server_place) <= HEADER_BYTES, "the places fit");

static size_t memory_size(const server_view *self) { return HEADER_BYTES + (self->neighbours.count + (size_t)1) * STRIPING_ROUND_BYTES; }
static server_place *place_of(const server_view *self, uint32_t place) { return &self->memory->places[place]; }

uint8_t *server_results(const server_view *self) { return (uint8_t *)self->memory + HEADER_BYTES; }

uint8_t *server_input(const server_view *self, uint32_t place)
{
    return server_results(self) + (place + (size_t)1) * STRIPING_ROUND_BYTES;
}

__attribute__((format(printf, 3, 4))) static epic_status fail(server_view *self, epic_status failure, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    return failure;
}

static epic_status cannot_share(server_view *self)
{
    return fail(self, EPIC_ERROR_SYSTEM, "cannot share memory with the ranks of this server: %s",
                errno == EADDRINUSE ? "another process is opening the same group" : strerror(errno));
}

/* Whether it has been waited for long enough. */
static epic_status check_patience(server_view *self, uint64_t since, uint32_t place, const char *what)
{
    if (*self->is_ending)
        return fail(self, EPIC_ERROR_ABORTED, "the communicator was aborted");
    if (monotonic_ns() - since < *self->timeout_ns)
        return EPIC_OK;
    return fail(self, EPIC_ERROR_TIMEOUT, "timed out after %g s without progress: rank %u, on the same server as rank %u, %s",
                (double)*self->timeout_ns / 1e9, self->neighbours.ranks[place], self->rank, what);
}

static void announce(server_view *self)
{
    self->memory->changes++;
    syscall(SYS_futex, &self->memory->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static epic_status map_memory(server_view *self, int descriptor)
{
    struct stat file;
    if (fstat(descriptor, &file) || (size_t)file.st_size != memory_size(self))
        return fail(self, EPIC_ERROR_MISMATCH, "the ranks of this server disagree about how many they are");
    void *memory = mmap(NULL, memory_size(self), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, 0);
    if (memory == MAP_FAILED)
        return cannot_share(self);
    self->memory = memory;
    return EPIC_OK;
}

static epic_status take_place(server_view *self)
{
    server_place *own = place_of(self, self->place);
    if (atomic_exchange(&own->is_taken, true)) {
        munmap(self->memory, memory_size(self));
        self->memory = NULL;
        return fail(self, EPIC_ERROR_MISMATCH, "another process is rank %u of this group", self->rank);
    }
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&own->presence, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&own->presence);
    own->has_entered = true;
    return EPIC_OK;
}

/* The server's first rank makes the memory. */
static epic_status invite(server_view *self)
{
    int memory = memfd_create("epicc", MFD_CLOEXEC), listener = -1;
    bool is_open = memory >= 0 && !ftruncate(memory, (off_t)memory_size(self)) &&
                   (listener = meeting_listen(self->group->meeting, self->group->servers[self->rank])) >= 0;
    epic_status status = is_open ? map_memory(self, memory) : cannot_share(self);
    status = status ? status : take_place(self);
    uint64_t since = monotonic_ns();
    for (uint32_t place = 1; place < self->neighbours.count; place++)
        while (!status && !place_of(self, place)->has_entered) {
            meeting_hand_out(listener, memory, MEETING_LOOK_MS);
            status = check_patience(self, since, place, "has not entered the call");
        }
    if (listener >= 0)
        close(listener);
    if (memory >= 0)
        close(memory);
    return status;
}

static epic_status visit(server_view *self)
{
    epic_status status = EPIC_OK;
    int connection = -1, memory = -1;
    for (uint64_t since = monotonic_ns(); !status && memory < 0;) {
        connection = connection < 0 ? meeting_connect(self->group->meeting, self->group->servers[self->rank]) : connection;
        if (connection >= 0 && (memory = meeting_receive(connection, LOOK_MS)) >= 0)
            break;
        if (errno != EAGAIN && errno != ECONNREFUSED)
            status = cannot_share(self);
        else if (!(status = check_patience(self, since, 0, "has not entered the call")) && connection < 0)
            usleep(1000 * MEETING_LOOK_MS);
    }
    if (connection >= 0)
        close(connection);
    if (status)
        return status;
    status = map_memory(self, memory);
    close(memory);
    return status ? status : take_place(self);
}

epic_status server_enter(server_view *self) { return self->place ? visit(self) : invite(self); }

static bool has_left(server_place *place)
{
    int error = place->has_entered ? pthread_mutex_trylock(&place->presence) : EBUSY;
    if (!error || error == EOWNERDEAD)
        pthread_mutex_unlock(&place->presence);
    return error != EBUSY;
}

/* Why a rank that has not reached a barrier never will. */
static epic_status check_neighbour(server_view *self, uint32_t index, uint64_t barrier)
{
    server_place *place = place_of(self, index);
    uint32_t rank = self->neighbours.ranks[index];
    bool is_gone = has_left(place);
    if (place->barriers >= barrier)
        return EPIC_OK;
    if (place->failure == EPIC_ERROR_ABORTED)
        return fail(self, EPIC_ERROR_TRANSPORT, "cannot finish: rank %u has aborted", rank);
    if (place->failure)
        return fail(self, place->failure, "%s", place->reason);
    return is_gone ? fail(self, EPIC_ERROR_TRANSPORT, "cannot finish: rank %u has closed its communicator, or died", rank) : EPIC_OK;
}

static epic_status await_neighbours(server_view *self, const char *what)
{
    uint64_t barrier = ++place_of(self, self->place)->barriers, since = monotonic_ns();
    announce(self);
    for (uint64_t beats_seen = 0;;) {
        uint32_t changes = self->memory->changes, late = self->place;
        uint64_t beats = 0;
        for (uint32_t place = self->neighbours.count; place--;) {
            if (place_of(self, place)->barriers >= barrier)
                continue;
            epic_status status = check_neighbour(self, place, barrier);
            if (status)
                return status;
            late = place;
            beats += place_of(self, place)->beats;
        }
        if (late == self->place)
            return EPIC_OK;
        since = beats != beats_seen ? monotonic_ns() : since;
        beats_seen = beats;
        epic_status status = check_patience(self, since, late, what);
        if (status)
            return status;
        syscall(SYS_futex, &self->memory->changes, FUTEX_WAIT, changes, &(struct timespec){0, LOOK_MS * 1000000L}, NULL, 0);
    }
}

epic_status server_barrier(server_view *self) { return await_neighbours(self, "has stopped"); }

epic_status server_agree(server_view *self, const epic_call *call)
{
    place_of(self, self->place)->call = *call;
    epic_status status = await_neighbours(self, "has not entered the call");
    for (uint32_t place = 0; !status && place < self->neighbours.count; place++) {
        const epic_call *other = &place_of(self, place)->call;
        if (epic_same_call(call, other) && call->tolerance == other->tolerance && call->collective == other->collective)
            continue;
        char mine[CALL_TEXT_SIZE], theirs[CALL_TEXT_SIZE];
        epic_describe_call(call, mine, sizeof mine);
        epic_describe_call(other, theirs, sizeof theirs);
        status = fail(self, EPIC_ERROR_MISMATCH, "ranks disagree: rank %u has %s, but rank %u has %s%s", self->rank, mine,
                      self->neighbours.ranks[place], theirs, strcmp(mine, theirs) ? "" : " with other settings");
    }
    return status;
}

void server_beat(server_view *self)
{
    if (self->memory)
        place_of(self, self->place)->beats++;
}

void server_fail(server_view *self, epic_status failure, const char *reason)
{
    if (!self->memory)
        return;
    server_place *own = place_of(self, self->place);
    snprintf(own->reason, sizeof own->reason, "%s", reason);
    own->failure = failure;
    announce(self);
}

void server_leave(server_view *self)
{
    if (!self->memory)
        return;
    pthread_mutex_unlock(&place_of(self, self->place)->presence);
    announce(self);
    munmap(self->memory, memory_size(self));
    self->memory = NULL;
}
