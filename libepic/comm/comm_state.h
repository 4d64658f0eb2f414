/* State shared by the parts of a communicator. */
#ifndef EPIC_COMM_STATE_H
#define EPIC_COMM_STATE_H

#include <limits.h>

#include "handover.h"
#include "managed.h"
#include "probe.h"
#include "spinner.h"
#include "striped.h"
#include "tally.h"

/* What a communicator trades with its successor. */
typedef struct comm_link {
    epic_network *network; /* Null if it could not be opened, or is striped. */
    epic_group *group;     /* The caller's, in this library's layout. */
    epic_probe *probe;     /* Null if there is nowhere to keep records. */
    int probe_error;       /* The errno that left `probe` null, or 0 if no records were wanted. */
} comm_link;

struct epic_comm {
    comm_link link;
    striped_comm *striped;
    uint32_t rank;
    epic_options options;
    pid_t owner;
    pthread_mutex_t lock;
    spinner spinner;
    _Atomic bool is_aborting; /* Asks a caller that holds the lock to let go. */
    pthread_t background;
    int wake_event; /* Negative unless the background thread runs. */
    _Atomic bool is_closing;
    bool is_dozing; /* The background thread has no timer for a call that begins now. */
    handover handover;
    epic_counters earlier_counters; /* Of earlier generations. */
    comm_report report;
    tally_list tallies;
    comm_keeper keeper;
    char error[NETWORK_ERROR_SIZE + PATH_MAX]; /* Why it could not be opened, or a timeout and where to learn more. */
};

/* A report's fields have one writer at a time, and readers that take no lock. */
static inline void report_set(uint64_t *field, uint64_t value) { __atomic_store_n(field, value, __ATOMIC_RELEASE); }
static inline uint64_t report_get(const uint64_t *field) { return __atomic_load_n(field, __ATOMIC_ACQUIRE); }

/* Under the lock: changes to a successor if the call that has been counted belongs to one. */
void comm_follow_handover(epic_comm *comm);

#endif
