/* Handing a descriptor to the other ranks of a server, over a socket that has a name but no file to leave behind. */
#ifndef EPIC_MEETING_H
#define EPIC_MEETING_H

#include <stdint.h>

/* These return a socket, or -1 and set errno. ECONNREFUSED means that nobody listens yet. */
int meeting_listen(const char *name, uint32_t server);
int meeting_connect(const char *name, uint32_t server);

/* Gives it to the next process of this user that connects, if one does within so long. */
void meeting_hand_out(int listener, int descriptor, int milliseconds);

/* Returns the descriptor, or -1 and sets errno. EAGAIN means that it has not come within so long. */
int meeting_receive(int connection, int milliseconds);

#endif
