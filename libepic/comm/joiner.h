/* Talking to `epicc join` over a socket. It sends images, as image.h describes. It is sent these lines of text:
 *
 *     pairs QPN...                                        answers `reserve`
 *     done                                                answers `release` and `offer`
 *     error TEXT                                          answers any of those
 *     part INDEX GENERATION FAILED RETRANSMISSIONS        as in comm_report
 *     calls KIND TYPE CALLS BYTES WHY_ON_HOSTS            as in epic_tally
 */
#ifndef EPIC_JOINER_H
#define EPIC_JOINER_H

#include <pthread.h>

#include "image.h"
#include "network.h"

typedef struct joiner {
    int socket;
    uint8_t *image; /* Of the group, which points into it. */
    epic_comm *comm;
    pthread_t thread;
    int stop_event; /* Negative unless the thread runs. */
    uint64_t told;  /* Changes with all that the reports say. */
} joiner;

/* Carries out orders until the group comes, and opens that. From then on a thread carries them out, and reports. */
epic_status joiner_open(joiner *self, uint32_t rank, epic_options options, epic_comm **comm);

/* Sends the last report. The communicator is not touched afterwards. */
void joiner_stop(joiner *self);

#endif
