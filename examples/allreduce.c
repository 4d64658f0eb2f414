/* One rank of allreduce.epic or pod.epic, on the generated shim. docs/how-to/deploy.md builds and runs it. */
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

static float gradients[EPIC_COUNT_gradients];

int main(int argc, char **argv)
{
    uint32_t rank = argc > 1 ? (uint32_t)atoi(argv[1]) : 0;
    for (uint32_t i = 0; i < EPIC_COUNT_gradients; i++)
        gradients[i] = (float)((rank + 1) * i);

    epic_comm *comm;
    epic_status status = epic_open(&epic_group_workers, rank, NULL, &comm);
    if (status == EPIC_OK)
        status = epic_run_gradients(comm, gradients, gradients);
    if (status == EPIC_OK)
        printf("gradients[1000] = %g\n", gradients[1000]);
    else
        fprintf(stderr, "%s\n", epic_error(comm));
    epic_close(comm);
    return status != EPIC_OK;
}
