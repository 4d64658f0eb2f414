/* Passes every public struct to the library, in the layout of whichever epic.h it is built against. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "epic.h"

#define COUNT 50000
/* Bytes after a struct that the library must neither read nor write. */
#define FENCED(type, name, ...) struct { type value; uint64_t fence[2]; } name = {{__VA_ARGS__}, {~0ul, ~0ul}}

static uint32_t rank;

/* Reads the image as the first release's epic_connect() did, which is still in statically linked programs. */
static epic_group *read_image(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        exit(1);
    if (!fork()) {
        dup2(ends[1], 0), dup2(ends[1], 1);
        _exit(execlp("sh", "sh", "-c", "eval exec \"$EPIC_JOIN\" $RANK 3 99", NULL));
    }
    close(ends[1]);
    struct { uint32_t version, status; uint64_t size, min_retransmit_ns; } header;
    if (recv(ends[0], &header, sizeof header, MSG_WAITALL) != sizeof header || header.version != 1 || header.status)
        exit(2);
    char *image = calloc(1, header.size + 1);
    if (recv(ends[0], image, header.size, MSG_WAITALL) != (ssize_t)header.size)
        exit(3);
    epic_group *group = (epic_group *)image;
#define LOCATE(pointer) pointer = pointer ? (void *)(image + (uintptr_t)pointer) : NULL
    LOCATE(group->members), LOCATE(group->everyone.seats), LOCATE(group->leaders.seats);
    LOCATE(group->rules), LOCATE(group->local_fabric);
    return group;
}

static void add(const char *how, epic_status opened, epic_comm *comm)
{
    static int32_t input[COUNT], through_switch[COUNT], on_ring[COUNT];
    for (int i = 0; i < COUNT; i++)
        input[i] = i + (int)rank;
    FENCED(epic_call, call, .type = EPIC_INT32, .algorithm = EPIC_AUTO, .count = COUNT);
    FENCED(epic_counters, counters, 0);
    epic_status (*volatile execute)(epic_comm *, const epic_call *, const void *, void *) = epic_execute;
    epic_algorithm chosen = epic_algorithm_for(comm, &call.value);
    epic_status status = opened ? opened : execute(comm, &call.value, input, through_switch);
    call.value.algorithm = EPIC_RING;
    if (status || epic_start(comm, &call.value, input, on_ring) || epic_wait(comm, 60000000000)) {
        printf("%s: %s\n", how, epic_error(comm));
    } else {
        epic_read_counters(comm, &counters.value);
        int is_right = chosen == EPIC_TREE && counters.value.packets_sent && counters.fence[0] == ~0ul;
        for (int i = 0; i < COUNT; i++)
            is_right &= through_switch[i] == 3 * i + 3 && on_ring[i] == 3 * i + 3;
        printf("%s: %s\n", how, is_right ? "right" : "wrong");
    }
}

int main(int count, char **ways)
{
    rank = (uint32_t)atoi(getenv("RANK"));
    FENCED(epic_options, options, .timeout_ns = 60000000000, .fresh_switches = 1);
    for (int i = 1; i < count; i++) {
        epic_comm *comm;
        epic_status status = strcmp(ways[i], "open") ? epic_connect(rank, 3, &options.value, &comm)
                                                     : epic_open(read_image(), rank, &options.value, &comm);
#ifdef SETS_NEW_FIELDS
        epic_status (*volatile execute)(epic_comm *, const epic_call *, const void *, void *) = epic_execute;
        epic_status refused = execute(comm, &(epic_call){.kind = EPIC_BARRIER, .added = 1}, NULL, NULL);
        printf("call: %d %s\n", refused, epic_error(comm));
        epic_comm *other;
        refused = epic_connect(rank, 3, &(epic_options){.added = 1}, &other);
        printf("options: %d %s\n", refused, epic_error(other));
        refused = epic_open(&(epic_group){.ranks = 1, .members = &(epic_member){.tree.added = 1}}, 0, NULL, &other);
        printf("group: %d %s\n", refused, epic_error(other));
        epic_counters counters = {.added = 1};
        epic_read_counters(comm, &counters);
        printf("counters: %d\n", (int)counters.added);
#endif
        add(ways[i], status, comm);
        epic_close(comm);
    }
}
