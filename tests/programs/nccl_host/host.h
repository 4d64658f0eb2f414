/* Stands in for NCCL: loads the plugin, and calls it in the order of NCCL's src/plugin/net.cc, src/transport/net.cc and
 * src/transport/coll_net.cc. Files stand in for NCCL's bootstrap, and memcpy() for the GPU. */
#ifndef HOST_H
#define HOST_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nccl_abi.h"

#define STEPS 8        /* In flight on a channel. */
#define GROUP_SIZE 8   /* So many channels share a CollNet request. */
#define MAX_CHANNELS 64
#define MAX_RANKS 8
#define SLOT_BYTES 8192

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition), abort()))
#define TRY(call)                     \
    do {                              \
        nccl_result tried = (call);   \
        if (tried)                    \
            return tried;             \
    } while (0)

typedef struct plugin {
    int version;
    void *library, *net, *collnet, *net_context, *collnet_context;
} plugin;

/* A function that is alike in all versions, though not in the same place. */
#define FIELD(kind, self, name)                                            \
    ((self)->version == 8    ? ((nccl_##kind##_v8 *)(self)->kind)->name    \
     : (self)->version == 9  ? ((nccl_##kind##_v9 *)(self)->kind)->name    \
     : (self)->version == 10 ? ((nccl_##kind##_v10 *)(self)->kind)->name   \
                             : ((nccl_##kind##_v12 *)(self)->kind)->name)
#define NET(self, name) FIELD(net, self, name)
#define COLLNET(self, name) FIELD(collnet, self, name)

/* One line of a script: `VERB NAME TYPE OP BYTES_IN_AN_ELEMENT PARTS FATE`. */
typedef struct task {
    char verb[16], name[64], fate[16];
    int type, op, element_size, parts;
    uint8_t *input;
    size_t size;
} task;

typedef struct connection {
    void *comm, *region;
    uint8_t *buffer;
} connection;

typedef struct communicator {
    plugin plugin;
    const char *directory;
    int rank, ranks, net_channels, channels;
    connection to_next[MAX_CHANNELS], from_previous[MAX_CHANNELS];
    void *coll, *send_regions[MAX_CHANNELS], *receive_regions[MAX_CHANNELS];
    uint8_t *staging;
    bool is_aborting;
} communicator;

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t most(size_t a, size_t b) { return a > b ? a : b; }

/* ---- loading.c */

nccl_result plugin_load(plugin *self, const char *path);
void plugin_unload(plugin *self);
nccl_result plugin_listen(plugin *self, bool is_collnet, int device, void *handle, void **listener);
nccl_result plugin_connect(plugin *self, void *handle, void **comm);
nccl_result plugin_isend(plugin *self, const connection *to, void *data, size_t size, void **request);
nccl_result plugin_irecv(plugin *self, const connection *from, void *data, size_t size, void **request);
nccl_result plugin_iallreduce(communicator *self, int channel, void *input, void *output, size_t count, const task *task, void **request);
nccl_result plugin_iwindow(communicator *self, int channel, void *own, nccl_part *parts, size_t per_rank, size_t offset, size_t size,
                           const task *task, void **request);

/* ---- main.c. A file is named by what it holds and whose it is. Reading waits for it. */

void publish(const communicator *self, const char *name, const char *kind, const void *data, size_t size);
uint8_t *fetch(const communicator *self, const char *name, const char *kind, int rank, size_t *size);
void nap(void);

/* Keeps the other ranks out of a task until rank 0 has posted all that it can, which it cannot if the plugin blocks. */
void wait_for_head_start(const communicator *self, const task *task);

/* Called after each pass of a task. Returns false if the communicator is to be aborted. */
bool meet_fate(const communicator *self, const task *task, size_t pass, size_t finished);

/* An aborting rank 0 then lets the others in, whose data a sanitizer would see arrive in the memory. */
void free_buffer(const communicator *self, void *buffer);

/* ---- messages.c and collectives.c */

nccl_result connect_ring(communicator *self);
nccl_result pass_messages(communicator *self, const task *task);
void close_ring(communicator *self);

nccl_result connect_collnet(communicator *self);
nccl_result run_collective(communicator *self, const task *task);
void close_collnet(communicator *self);

/* ---- mistakes.c */

nccl_result make_mistakes(communicator *self);

#endif
