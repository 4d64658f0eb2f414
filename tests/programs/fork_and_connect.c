/* A forked child tries its parent's job, and then one of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "epic.h"

static int try_to_add(const char *who)
{
    epic_comm *comm;
    int value = 1;
    epic_status status = epic_connect((uint32_t)atoi(getenv("RANK")), 2, NULL, &comm);
    if (status || epic_allreduce(&value, &value, 1, EPIC_INT32, EPIC_SUM, comm))
        printf("%s: %s\n", who, epic_error(comm));
    else
        printf("%s: %d\n", who, value);
    epic_close(comm);
    return 0;
}

int main(void)
{
    epic_comm *comm;
    int status;
    if (epic_connect((uint32_t)atoi(getenv("RANK")), 2, NULL, &comm))
        return 1;
    if (!fork())
        return try_to_add("same job") || setenv("EPIC_JOB", "another", 1) || try_to_add("other job");
    if (wait(&status) < 0 || status || epic_barrier(comm))
        return 1;
    epic_close(comm);
}
