/* Calls that the plugin must decline. Each prints its result, and leaves the communicator usable. */
#include "host.h"

#define SHOW(what, call) printf("mistake: %s: %d\n", what, call)

static void mistake_collectives(communicator *self)
{
    void *request, *region, *data = self->staging;
    task sum = {.verb = "reduce_scatter", .type = NCCL_INT32, .parts = 1}, float8 = {.type = 10}, average = {.op = 4};
    SHOW("device memory", COLLNET(&self->plugin, reg_mr)(self->coll, data, 8, 2, &region));
    SHOW("float8", plugin_iallreduce(self, 0, data, data, 1, &float8, &request));
    SHOW("average", plugin_iallreduce(self, 0, data, data, 1, &average, &request));
    SHOW("huge allreduce", plugin_iallreduce(self, 0, data, data, SIZE_MAX, &sum, &request));
    SHOW("window beyond", plugin_iwindow(self, 0, data, &(nccl_part){NULL, data, 8}, 4, 4 * (size_t)self->ranks, 8, &sum, &request));
    SHOW("half an element", plugin_iwindow(self, 0, data, &(nccl_part){NULL, data, 2}, 4, 0, 2, &sum, &request));
    SHOW("short parts", plugin_iwindow(self, 0, data, &(nccl_part){NULL, data, 4}, 8, 0, 8, &sum, &request));
}

/* A connection of the process to itself, whose listener first meets a caller with the wrong key. */
static nccl_result mistake_messages(plugin *plugin)
{
    uint8_t handle[NCCL_HANDLE_SIZE] = {0}, wrong[NCCL_HANDLE_SIZE] = {0}, sent[8] = "message", received[8];
    void *listener, *unused = NULL, *requests[2];
    connection to = {0}, from = {0};
    SHOW("second device", plugin_listen(plugin, false, 1, handle, &listener));
    SHOW("foreign net handle", plugin_connect(plugin, wrong, &unused));
    SHOW("foreign CollNet handle", COLLNET(plugin, connect)((void *[]){wrong}, 1, 0, NULL, &unused));
    TRY(plugin_listen(plugin, false, 0, handle, &listener));
    memcpy(wrong, handle, sizeof wrong);
    wrong[8] ^= 1;
    nccl_result result;
    for (; !(result = plugin_connect(plugin, wrong, &to.comm)); nap())
        REQUIRE(!NET(plugin, accept)(listener, &from.comm, &unused) && !from.comm && !to.comm);
    SHOW("wrong key", result);
    for (; !to.comm || !from.comm; nap()) {
        TRY(to.comm ? NCCL_SUCCESS : plugin_connect(plugin, handle, &to.comm));
        TRY(from.comm ? NCCL_SUCCESS : NET(plugin, accept)(listener, &from.comm, &unused));
    }
    for (size_t room = sizeof received; room >= sizeof received - 1; room--) {
        TRY(plugin_isend(plugin, &to, sent, sizeof sent, &requests[0]));
        TRY(plugin_irecv(plugin, &from, received, room, &requests[1]));
        for (int done = 0; !(result = NET(plugin, test)(requests[1], &done, NULL)) && !done;)
            nap();
        REQUIRE(!memcmp(sent, received, sizeof sent));
    }
    SHOW("short buffer", result);
    REQUIRE(!NET(plugin, close_listen)(listener) && !NET(plugin, close_send)(to.comm) && !NET(plugin, close_recv)(from.comm));
    return NCCL_SUCCESS;
}

nccl_result make_mistakes(communicator *self)
{
    if (self->rank)
        return NCCL_SUCCESS;
    mistake_collectives(self);
    return mistake_messages(&self->plugin);
}
