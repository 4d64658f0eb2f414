/* A rank of tests/outside/verbs/test_managed.py. It writes its sum to a file in the directory that it is given. */
#include <stdio.h>
#include <stdlib.h>

#include "epic.h"

#define COUNT 30000

int main(int argc, char **argv)
{
    static int32_t data[COUNT];
    uint32_t rank = (uint32_t)atoi(getenv("RANK"));
    for (int32_t i = 0; i < COUNT; i++)
        data[i] = i * (int32_t)(rank + 1);
    epic_comm *comm;
    if (epic_connect(rank, (uint32_t)atoi(getenv("WORLD_SIZE")), NULL, &comm) ||
        epic_allreduce(data, data, COUNT, EPIC_INT32, EPIC_SUM, comm) || epic_barrier(comm)) {
        fprintf(stderr, "%s\n", epic_error(comm));
        return 1;
    }
    epic_close(comm);
    char path[4096];
    snprintf(path, sizeof path, "%s/rank%u", argv[argc - 1], rank);
    FILE *file = fopen(path, "w");
    return !file || !fwrite(data, sizeof data, 1, file) || fclose(file);
}
