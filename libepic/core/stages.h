/* Which tasks make up a call on one rank, and what carries each. */
#ifndef EPIC_STAGES_H
#define EPIC_STAGES_H

#include "task.h"

#define MAX_STAGES 3

typedef enum { ON_TREE, ON_EVERYONE, ON_LEADERS } carrier;

typedef struct epic_stage {
    carrier on;
    epic_task task;
} epic_stage;

/* Replaces an automatic algorithm with that of the group's rules. Without a rule, size decides on the hosts. */
void stages_resolve(const epic_group *group, epic_call *call);

/* Why the rules have given this call to the hosts, for a user to read. */
const char *stages_why_on_hosts(const epic_group *group, const epic_call *call);

/* Why the group lacks what this call's algorithm needs, or null. */
const char *stages_refusal(const epic_group *group, uint32_t rank, const epic_call *call);

/* Returns their number. */
uint32_t stages_of(const epic_group *group, uint32_t rank, const epic_task *whole, epic_stage stages[MAX_STAGES]);

#endif
