#define _GNU_SOURCE
#include "meeting.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef union descriptor_room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_room;

/* FNV-1a, since a name may be longer than an address. */
static unsigned long long hash_of(const char *text)
{
    unsigned long long hash = 0xCBF29CE484222325u;
    for (; text && *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001B3u;
    return hash;
}

static int open_socket(const char *name, uint32_t server, bool listens)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "epicc/%u/%llx/%llx/%u", (unsigned)geteuid(),
                          hash_of(getenv("EPIC_JOB")), hash_of(name), server);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int own = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (own < 0)
        return -1;
    if (listens ? bind(own, (struct sockaddr *)&address, size) || listen(own, SOMAXCONN) : connect(own, (struct sockaddr *)&address, size)) {
        int error = errno == EAGAIN ? ECONNREFUSED : errno;
        close(own);
        errno = error;
        return -1;
    }
    return own;
}

int meeting_listen(const char *name, uint32_t server) { return open_socket(name, server, true); }
int meeting_connect(const char *name, uint32_t server) { return open_socket(name, server, false); }

/* Any user can take or call such a name. */
static bool is_same_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

static bool becomes_readable(int socket, int milliseconds) { return poll(&(struct pollfd){socket, POLLIN, 0}, 1, milliseconds) > 0; }

void meeting_hand_out(int listener, int descriptor, int milliseconds)
{
    int connection = becomes_readable(listener, milliseconds) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (connection < 0)
        return;
    descriptor_room room = {.bytes = {0}};
    room.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&room.header), &descriptor, sizeof descriptor);
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof room};
    if (is_same_user(connection))
        sendmsg(connection, &message, MSG_NOSIGNAL); /* If this fails, the other end sees the connection close. */
    close(connection);
}

int meeting_receive(int connection, int milliseconds)
{
    descriptor_room room;
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof room};
    int descriptor = -1;
    if (!is_same_user(connection))
        errno = EACCES;
    else if (!becomes_readable(connection, milliseconds))
        errno = EAGAIN;
    else if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) <= 0)
        errno = ECONNRESET;
    else if (!CMSG_FIRSTHDR(&message))
        errno = EMFILE;
    else
        memcpy(&descriptor, CMSG_DATA(&room.header), sizeof descriptor);
    return descriptor;
}
