/* The link between one rank of one group and a local fabric: a ring of frames each way, and a Unix socket.
 *
 * The socket hands the rings over, wakes a sleeper, and shows that the other end has gone. A rank of the first release
 * brings no rings, and its frames are the socket's messages. */
#ifndef EPIC_LOCAL_LINK_H
#define EPIC_LOCAL_LINK_H

#include "frame_ring.h"

/* A rank's first message: which frames it wants. */
typedef struct local_greeting {
    uint32_t address, group_qpn;
} local_greeting;

typedef struct local_link {
    int socket;
    uint8_t *memory; /* Null without rings. */
    frame_ring in, out;
    uint8_t *inbox; /* For a frame from the socket. */
    size_t length;  /* Of the frame that has been peeked at. */
    bool is_closed; /* By the other end. */
    int refusal;    /* The errno for which the fabric would not take the link, or 0. */
} local_link;

/* For a rank, with room for at least so many frames each way. Returns 0 or an errno; close the link either way. */
int local_link_connect(local_link *link, const char *path, local_greeting greeting, uint32_t frames);

/* For a fabric, on a socket that it has accepted. Returns 0 or an errno, which is EAGAIN until the greeting has come. */
int local_link_take_greeting(local_link *link, local_greeting *greeting);
void local_link_refuse(const local_link *link, int error);
void local_link_close(local_link *link);

/* The oldest frame that has arrived, or null. It stays valid until local_link_release(). */
const uint8_t *local_link_peek(local_link *link, size_t *length);
void local_link_release(local_link *link);

/* Where a frame can be written that local_link_send() need not copy, or null. */
uint8_t *local_link_room(local_link *link, size_t length);

/* Returns false if the frame does not fit now. The other end may not see it before local_link_flush(). */
bool local_link_send(local_link *link, const uint8_t *frame, size_t length);
void local_link_flush(local_link *link);

/* Before sleeping on the socket. Returns false if a frame is already waiting. */
bool local_link_prepare_to_sleep(local_link *link);

/* After that sleep. */
void local_link_read_socket(local_link *link);

#endif
