/* A stage of a call, as the tree or a ring carries it out. Most calls are one task; a hybrid is three. */
#ifndef EPIC_TASK_H
#define EPIC_TASK_H

#include "epic.h"

typedef struct epic_task {
    epic_call call;
    const uint8_t *input;
    uint8_t *output;
    uint32_t check; /* Of the whole call. */
} epic_task;

typedef enum { TASK_WAITING, TASK_DONE, TASK_FOREIGN_PACKET } task_state;

#endif
