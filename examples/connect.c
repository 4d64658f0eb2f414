/* The C library under a manager:
 *
 *     cc examples/connect.c $(epicc flags) -o connect
 *     epicc launch --ranks 4 -- ./connect
 */
#include <epic.h>
#include <stdio.h>
#include <stdlib.h>

static uint32_t number(const char *name) { return getenv(name) ? (uint32_t)atoi(getenv(name)) : 0; }

int main(void)
{
    uint32_t rank = number("RANK");
    int32_t value = (int32_t)rank + 1, sum;
    epic_comm *comm;
    epic_status status = epic_connect(rank, number("WORLD_SIZE"), NULL, &comm);
    if (status == EPIC_OK)
        status = epic_allreduce(&value, &sum, 1, EPIC_INT32, EPIC_SUM, comm);
    if (status == EPIC_OK)
        printf("sum %d\n", sum);
    else
        fprintf(stderr, "%s: %s\n", epic_status_name(status), epic_error(comm));
    epic_close(comm);
    return status != EPIC_OK;
}
