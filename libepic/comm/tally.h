/* A communicator's calls, added up. An adapter that leaves a call to another library adds it by epic_count_call(). */
#ifndef EPIC_TALLY_H
#define EPIC_TALLY_H

#include <pthread.h>

#include "epic.h"

/* Rows are only ever added, so readers take no lock. */
typedef struct tally_list {
    pthread_mutex_t lock;
    struct tally_row *first;
    uint64_t calls;
} tally_list;

#define TALLY_LIST_INITIALIZER {.lock = PTHREAD_MUTEX_INITIALIZER}

/* `why` is copied. Without memory for a new row, the call is not counted. */
void tally_add(tally_list *list, epic_kind kind, epic_type type, uint64_t bytes, const char *why);
void tally_add_call(tally_list *list, const epic_call *call, uint32_t ranks, const char *why);
const epic_tally *tally_next(const tally_list *list, const epic_tally *previous);
void tally_free(tally_list *list);

#endif
