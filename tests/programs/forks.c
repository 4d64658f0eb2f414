/* Forks between calls. The child outlives its parent's epic_close(), until the parent lets it go. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "epic.h"

static int add(epic_comm *comm, int value)
{
    return epic_allreduce(&value, &value, 1, EPIC_INT32, EPIC_SUM, comm) ? -1 : value;
}

int main(void)
{
    epic_comm *comm;
    int told[2], held[2], status;
    if (epic_connect((uint32_t)atoi(getenv("RANK")), 2, NULL, &comm) || add(comm, 1) != 2 || pipe(told) || pipe(held))
        return 1;
    char byte = 0;
    if (!fork()) {
        printf("child: %d, %s\n", add(comm, 100), epic_error(comm));
        epic_abort(comm);
        epic_close(comm);
        close(held[1]);
        return write(told[1], &byte, 1) != 1 || read(held[0], &byte, 1);
    }
    if (read(told[0], &byte, 1) != 1)
        return 1;
    printf("parent: %d\n", add(comm, 1));
    epic_close(comm);
    close(held[1]);
    return wait(&status) < 0 || status;
}
