/* A guest's rank. It publishes its queue pairs, and then does what guest.py asks over a serial port. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "epic_verbs.h"

static int port;

static void die(const char *reason)
{
    fprintf(stderr, "rank: %s\n", reason);
    exit(1);
}

/* Each way, a message is its length and its bytes. */
static void *take(void)
{
    uint64_t size;
    static FILE *input;
    input = input ? input : fdopen(port, "r");
    void *message = fread(&size, sizeof size, 1, input) ? malloc(size + 1) : NULL;
    if (!message || fread(message, 1, size, input) != size)
        die("cannot read from the test");
    return message;
}

static void write_all(const char *bytes, size_t size)
{
    for (ssize_t written; size; bytes += written, size -= (size_t)written)
        if ((written = write(port, bytes, size)) < 0)
            die("cannot write to the test");
}

static void give(const void *message, uint64_t size)
{
    write_all((const char *)&size, sizeof size);
    write_all(message, size);
}

static void give_error(epic_status status, const epic_comm *comm)
{
    const char *text = status ? epic_error(comm) : "";
    give(text, strlen(text));
}

static epic_comm *open_group(epic_verbs *verbs)
{
    uint32_t *rank = take();
    epic_options *options = take();
    epic_group *group = take();
    group->everyone.seats = take();
    group->leaders.seats = take();
    epic_member *members = take();
    for (uint32_t each = 0; each < group->ranks; each++)
        members[each].qpns = take();
    group->members = members;
    epic_comm *comm;
    epic_status status = epic_verbs_open(verbs, group, *rank, options, &comm);
    give_error(status, comm);
    return comm;
}

static void execute(epic_comm *comm)
{
    epic_call *call = take();
    void *input = take();
    uint64_t *size = take();
    void *output = calloc(1, *size + 1);
    give_error(epic_execute(comm, call, input, output), comm);
    give(output, *size);
    free(call), free(input), free(size), free(output);
}

#define PATHS 8

int main(int argc, char **argv)
{
    epic_verbs *verbs;
    if (argc != 4 || (port = open(argv[3], O_RDWR)) < 0)
        die("usage: rank ADDRESS RANKS PORT");
    if (epic_verbs_create_multipath(ntohl(inet_addr(argv[1])), (uint32_t)atoi(argv[2]), PATHS, &verbs))
        die(epic_verbs_error(verbs));
    uint32_t qpns[EPIC_VERBS_QPNS];
    epic_verbs_qpns(verbs, qpns);
    give(qpns, sizeof qpns);

    epic_comm *comm = NULL;
    for (char *order; *(order = take()) != 'q'; free(order)) {
        epic_counters counters;
        if (*order == 'o') {
            epic_close(comm);
            comm = open_group(verbs);
        } else if (*order == 'x') {
            execute(comm);
        } else if (*order == 's') {
            char *command = take();
            if (system(command))
                die("a command failed");
            give("", 0);
            free(command);
        } else {
            epic_read_counters(comm, &counters);
            give(&counters, sizeof counters);
        }
    }
    epic_close(comm);
    epic_verbs_destroy(verbs);
    give("", 0);
    pause(); /* The kernel would panic without process 1. */
}
