/* One rank of rails.epic, which adds along each axis of the mesh:
 *
 *     epicc compile examples/rails.epic -o build/rails && make -C build/rails/host
 *     cc -Ibuild/rails/host examples/mesh.c build/rails/host/libepicshim.a -pthread -lm -o mesh
 *     ./mesh RANK
 */
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

static int32_t values[EPIC_COUNT_gradients];

static epic_status add_along(const char *axis, uint32_t rank, epic_status (*run)(epic_comm *, const int32_t *, int32_t *))
{
    uint32_t rank_in_group = 0;
    const epic_group *group = epic_mesh_job(axis, rank, &rank_in_group);
    epic_comm *comm;
    epic_status status = epic_open(group, rank_in_group, NULL, &comm);
    status = status ? status : run(comm, values, values);
    if (status)
        fprintf(stderr, "%s: %s\n", epic_status_name(status), epic_error(comm));
    else
        printf("%s %d\n", axis, values[0]);
    epic_close(comm);
    return status;
}

int main(int count, char **words)
{
    uint32_t rank = count > 1 ? (uint32_t)atoi(words[1]) : 0;
    values[0] = (int32_t)rank;
    return add_along("tp", rank, epic_run_activations) || add_along("dp", rank, epic_run_gradients);
}
