#define _GNU_SOURCE
#include "joiner.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "comm_state.h"
#include "sizes.h"
#include "worker.h"

#define MAX_IMAGE_BYTES (64u << 20)
#define OTHER_VERSION "`epicc join` is of another version than this library"
#define REPORT_INTERVAL_MS 250

/* If the helper has died, its lease lapses, which gives the switches' memory back as well. */
__attribute__((format(printf, 2, 3))) static void say(joiner *self, const char *format, ...)
{
    char text[2 * NETWORK_ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    send(self->socket, text, strlen(text), MSG_NOSIGNAL);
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

/* Returns what went wrong, or null. The body ends with a zero byte more, and is to be freed either way. */
static const char *read_image(joiner *self, image_header *header, uint8_t **body)
{
    *body = NULL;
    if (!read_all(self->socket, header, sizeof *header))
        return "`epicc join` gave no answer: see what it printed, put epicc on PATH, or set EPIC_JOIN";
    if (header->version < IMAGE_OF_FIRST_SIZES || header->version > IMAGE_OF_ORDER || header->size > MAX_IMAGE_BYTES)
        return OTHER_VERSION;
    if (!(*body = calloc(1, header->size + 1)) || !read_all(self->socket, *body, header->size))
        return "cannot read the group from `epicc join`";
    return NULL;
}

/* Free the group either way. */
static epic_status group_of(const uint8_t *image, const image_header *header, epic_group *group)
{
    epic_sizes sizes = first_sizes;
    size_t start = 0;
    if (header->version == IMAGE_WITH_SIZES) {
        struct_resize(&sizes, sizeof sizes, image, header->size);
        start = sizes.sizes;
        struct_resize(&sizes, sizeof sizes, image, start < header->size ? start : 0); /* Without the group's first bytes. */
    }
    return group_copy(group, start < header->size ? image + start : NULL, &sizes, header->size - start);
}

static const char *copy_fault(epic_status status) { return status == EPIC_ERROR_SYSTEM ? "out of memory" : OTHER_VERSION; }
static const epic_group *if_whole(const epic_group *group) { return group->rules || !group->rule_count ? group : NULL; }

static void reserve(joiner *self, uint32_t address, uint32_t ranks, uint32_t paths)
{
    uint32_t qpns[WIRE_GROUP_QPNS];
    char error[NETWORK_ERROR_SIZE];
    if (!comm_reserve_pairs(address, ranks, paths, qpns, error)) {
        say(self, "error %s\n", error);
        return;
    }
    say(self, "pairs");
    for (uint32_t index = 0; index < WIRE_GROUP_QPNS; index++)
        say(self, " %" PRIu32, qpns[index]);
    say(self, "\n");
}

/* The successor's image follows the order. */
static void offer(joiner *self, uint32_t index)
{
    image_header header;
    uint8_t *image;
    epic_group group = {0};
    char error[NETWORK_ERROR_SIZE];
    const char *fault = read_image(self, &header, &image);
    epic_status status = fault ? EPIC_OK : group_of(image, &header, &group);
    epic_comm *part = self->comm ? comm_part(self->comm, index) : NULL;
    if (!fault && (status || !part))
        fault = copy_fault(status);
    if (!fault && !comm_offer(part, if_whole(&group), false, error))
        fault = error;
    if (fault)
        say(self, "error %s\n", fault);
    else
        say(self, "done\n");
    group_free(&group);
    free(image);
}

static void obey(joiner *self, const char *order)
{
    uint32_t a, b, c;
    if (sscanf(order, "reserve %" SCNu32 " %" SCNu32 " %" SCNu32, &a, &b, &c) == 3) {
        reserve(self, a, b, c);
    } else if (sscanf(order, "release %" SCNu32 " %" SCNu32, &a, &b) == 2) {
        comm_release_pairs(a, b);
        say(self, "done\n");
    } else if (sscanf(order, "offer %" SCNu32, &a) == 1) {
        offer(self, a);
    } else {
        say(self, "error " OTHER_VERSION "\n");
    }
}

static void tell_tallies(joiner *self)
{
    for (const epic_tally *each = NULL; (each = epic_next_tally(self->comm, each));)
        say(self, "calls %d %d %" PRIu64 " %" PRIu64 " %.*s\n", each->kind, each->type, report_get(&each->calls),
            report_get(&each->bytes), (int)strcspn(each->why_on_hosts, "\n"), each->why_on_hosts);
}

static void tell_news(joiner *self)
{
    uint64_t sum = 1 + report_get(&self->comm->tallies.calls);
    epic_comm *part;
    for (uint32_t index = 0; (part = comm_part(self->comm, index)); index++)
        sum += report_get(&part->report.generation) + report_get(&part->report.failed) + report_get(&part->report.retransmissions);
    if (sum == self->told)
        return;
    self->told = sum;
    tell_tallies(self);
    for (uint32_t index = 0; (part = comm_part(self->comm, index)); index++) {
        const comm_report *report = &part->report;
        say(self, "part %" PRIu32 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", index, report_get(&report->generation),
            report_get(&report->failed), report_get(&report->retransmissions));
    }
}

static void *serve_helper(void *argument)
{
    joiner *self = argument;
    struct pollfd watched[] = {{self->socket, POLLIN, 0}, {self->stop_event, POLLIN, 0}};
    for (bool is_there = true; is_there && !watched[1].revents;) {
        poll(watched, 2, REPORT_INTERVAL_MS); /* Failing only ends the wait early. */
        if (watched[0].revents && !watched[1].revents) {
            image_header header;
            uint8_t *order;
            if ((is_there = !read_image(self, &header, &order)))
                obey(self, (char *)order);
            free(order);
        }
        tell_news(self);
    }
    return NULL;
}

/* Without its thread the group still works, but does not go back onto its switches. */
static void start_thread(joiner *self, epic_comm *comm)
{
    self->comm = comm;
    if ((self->stop_event = eventfd(0, EFD_CLOEXEC)) >= 0 && thread_start(&self->thread, serve_helper, self)) {
        close(self->stop_event);
        self->stop_event = -1;
    }
}

epic_status joiner_open(joiner *self, uint32_t rank, epic_options options, epic_comm **comm)
{
    image_header header;
    const char *fault;
    while (!(fault = read_image(self, &header, &self->image)) && header.version == IMAGE_OF_ORDER) {
        obey(self, (char *)self->image);
        free(self->image);
    }
    if (fault)
        return comm_refuse(EPIC_ERROR_SYSTEM, fault, comm);
    if (header.status)
        return comm_refuse((epic_status)header.status, (char *)self->image, comm);
    options.min_retransmit_ns = options.min_retransmit_ns ? options.min_retransmit_ns : header.min_retransmit_ns;
    epic_group group;
    epic_status status = group_of(self->image, &header, &group);
    if (status)
        comm_refuse(status, copy_fault(status), comm);
    else
        status = epic_open(if_whole(&group), rank, &options, comm);
    group_free(&group);
    if (!status)
        start_thread(self, *comm);
    return status;
}

void joiner_stop(joiner *self)
{
    if (self->stop_event < 0)
        return;
    eventfd_write(self->stop_event, 1); /* It fails only if the count overflows. */
    pthread_join(self->thread, NULL);
    close(self->stop_event);
    self->stop_event = -1;
}
