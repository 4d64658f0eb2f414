#define _GNU_SOURCE
#include "local_link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "bytes.h"
#include "roce.h"

#define CONNECT_SECONDS 30
#define SMALLEST_RING (1u << 18)
#define LARGEST_RING (1u << 24)

typedef union descriptor_message {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_message;

static size_t memory_for(uint64_t ring_size) { return 2 * (FRAME_RING_HEAD_BYTES + ring_size); }

/* The first ring leads to the fabric. */
static int map_rings(local_link *link, int file, uint64_t size, bool is_fabric)
{
    uint8_t *memory = mmap(NULL, memory_for(size), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return errno;
    frame_ring up = frame_ring_at(memory, size), down = frame_ring_at(memory + memory_for(size) / 2, size);
    link->memory = memory;
    link->in = is_fabric ? up : down;
    link->out = is_fabric ? down : up;
    return 0;
}

static int greet(int socket, local_greeting greeting, int file)
{
    descriptor_message control = {{.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    struct iovec text = {&greeting, sizeof greeting};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    /* If the fabric has hung up, its refusal is read later. */
    return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0 || errno == EPIPE || errno == ECONNRESET ? 0 : errno;
}

int local_link_connect(local_link *link, const char *path, local_greeting greeting, uint32_t frames)
{
    *link = (local_link){.socket = -1};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return ENAMETOOLONG;
    strcpy(address.sun_path, path);
    struct timeval limit = {CONNECT_SECONDS, 0};
    if ((link->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) < 0 ||
        setsockopt(link->socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) ||
        connect(link->socket, (struct sockaddr *)&address, sizeof address))
        return errno;
    uint64_t size = SMALLEST_RING;
    while (size < (uint64_t)frames * ROCE_MAX_FRAME && size < LARGEST_RING)
        size *= 2;
    int file = memfd_create("epic-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return errno;
    int error = ftruncate(file, (off_t)memory_for(size)) || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) ? errno : 0;
    error = error ? error : map_rings(link, file, size, false);
    error = error ? error : greet(link->socket, greeting, file);
    close(file);
    return error;
}

/* Memory that could shrink would crash the fabric. */
static int take_rings(local_link *link, int file)
{
    struct stat status;
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || fstat(file, &status))
        return errno;
    for (uint64_t size = SMALLEST_RING; seals & F_SEAL_SHRINK && size <= LARGEST_RING; size *= 2)
        if (memory_for(size) == (size_t)status.st_size)
            return map_rings(link, file, size, true);
    return EPROTO;
}

int local_link_take_greeting(local_link *link, local_greeting *greeting)
{
    descriptor_message control;
    struct iovec text = {greeting, sizeof *greeting};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t got = recvmsg(link->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0)
        return errno;
    int error = got == sizeof *greeting ? 0 : EPROTO;
    if (message.msg_flags & MSG_CTRUNC)
        error = EMFILE;
    if (!CMSG_FIRSTHDR(&message) || control.header.cmsg_len < CMSG_LEN(sizeof(int)))
        return error || (link->inbox = malloc(ROCE_MAX_FRAME)) ? error : ENOMEM;
    int file;
    memcpy(&file, CMSG_DATA(&control.header), sizeof file);
    error = error ? error : take_rings(link, file);
    close(file);
    return error;
}

/* No other message has this length. If the rank has gone, there is nobody to tell. */
void local_link_refuse(const local_link *link, int error) { send(link->socket, &error, sizeof error, MSG_DONTWAIT | MSG_NOSIGNAL); }

void local_link_close(local_link *link)
{
    if (link->memory)
        munmap(link->memory, memory_for(link->in.size));
    if (link->socket >= 0)
        close(link->socket);
    free(link->inbox);
    *link = (local_link){.socket = -1};
}

/* Returns the length of the next message, or 0. A reset comes before the messages that are left, and the end after. */
static size_t receive(local_link *link, void *buffer, size_t capacity)
{
    ssize_t got = recv(link->socket, buffer, capacity, MSG_DONTWAIT);
    link->is_closed |= !got;
    return got > 0 ? (size_t)got : 0;
}

const uint8_t *local_link_peek(local_link *link, size_t *length)
{
    const uint8_t *frame = NULL;
    if (link->memory)
        frame = frame_ring_peek(&link->in, &link->length);
    else if (link->inbox && (link->length || (link->length = receive(link, link->inbox, ROCE_MAX_FRAME))))
        frame = link->inbox;
    *length = link->length;
    return frame;
}

void local_link_release(local_link *link)
{
    if (link->memory)
        frame_ring_release(&link->in, link->length);
    link->length = 0;
}

uint8_t *local_link_room(local_link *link, size_t length) { return link->memory ? frame_ring_reserve(&link->out, length) : NULL; }

bool local_link_send(local_link *link, const uint8_t *frame, size_t length)
{
    if (!link->memory) /* After any other error the frame is lost, as on a wire. */
        return send(link->socket, frame, length, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
    uint8_t *room = frame_ring_reserve(&link->out, length);
    if (!room)
        return false;
    if (room != frame)
        memcpy(room, frame, length);
    frame_ring_commit(&link->out, length);
    return true;
}

void local_link_flush(local_link *link)
{
    /* It fails only if the other end has gone, or has other such messages to wake it. */
    if (link->memory && frame_ring_publish(&link->out))
        send(link->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool local_link_prepare_to_sleep(local_link *link) { return link->memory ? frame_ring_ask_for_waking(&link->in) : !link->length; }

void local_link_read_socket(local_link *link)
{
    int message;
    if (link->memory && receive(link, &message, sizeof message) == sizeof message)
        link->refusal = message;
}
