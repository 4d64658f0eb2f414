/* Loading the plugin, and the calls that differ between versions. */
#include <dlfcn.h>
#include <stdarg.h>

#include "host.h"

#define AS(kind, number) ((nccl_##kind##_v##number *)self->kind)

static void logger(nccl_level level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    REQUIRE(subsystems && file && line);
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("NCCL %s %s\n", level == NCCL_LEVEL_WARN ? "WARN" : "INFO", text);
}

/* The struct is on the heap, at its version's size, so that a sanitizer sees a write beyond it. */
static void check_properties(int version, nccl_get_properties *get)
{
    size_t sizes[] = {sizeof(nccl_properties_v8), sizeof(nccl_properties_v9), sizeof(nccl_properties_v10),
                      sizeof(nccl_properties_v11), sizeof(nccl_properties_v12)};
    void *any = memset(malloc(sizes[version - 8]), 0x55, sizes[version - 8]);
    REQUIRE(!get(0, any));
#define CHECK(type) \
    REQUIRE(*((type *)any)->name && ((type *)any)->ptr_support == NCCL_POINTER_HOST && ((type *)any)->speed > 0 && \
            ((type *)any)->max_recvs == 1 && !((type *)any)->net_device_type && !((type *)any)->pci_path)
#define CHECK_LIMITS(type) REQUIRE(((type *)any)->max_p2p_bytes - 1 < 1ul << 40 && ((type *)any)->max_coll_bytes - 1 < 1ul << 40)
    if (version == 8) {
        CHECK(nccl_properties_v8);
    } else if (version < 12) {
        CHECK(nccl_properties_v9);
        CHECK_LIMITS(nccl_properties_v9);
    } else {
        CHECK(nccl_properties_v12);
        CHECK_LIMITS(nccl_properties_v12);
    }
    free(any);
}

static void *look_up(const plugin *self, const char *kind)
{
    char name[32];
    snprintf(name, sizeof name, "nccl%sPlugin_v%d", kind, self->version);
    void *found = dlsym(self->library, name);
    REQUIRE(found);
    return found;
}

nccl_result plugin_load(plugin *self, const char *path)
{
    REQUIRE((self->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)));
    self->net = look_up(self, "Net");
    self->collnet = look_up(self, "CollNet");
    int traffic_class = -1, count;
    TRY(self->version == 8    ? AS(net, 8)->init(logger)
        : self->version == 9  ? AS(net, 9)->init(logger)
        : self->version == 10 ? AS(net, 10)->init(logger, NULL)
                              : AS(net, 12)->init(&self->net_context, 7, &traffic_class, logger, NULL));
    REQUIRE(!NET(self, devices)(&count) && count == 1);
    TRY(self->version == 8   ? AS(collnet, 8)->init(logger)
        : self->version < 11 ? AS(collnet, 9)->init(logger)
                             : AS(collnet, 12)->init(&self->collnet_context, 7, logger));
    REQUIRE(!COLLNET(self, devices)(&count) && count == 1);
    check_properties(self->version, NET(self, get_properties));
    check_properties(self->version, COLLNET(self, get_properties));
    return NCCL_SUCCESS;
}

void plugin_unload(plugin *self)
{
    if (self->collnet_context)
        REQUIRE(!AS(net, 12)->finalize(self->net_context) && !AS(collnet, 12)->finalize(self->collnet_context));
    REQUIRE(!dlclose(self->library));
}

nccl_result plugin_listen(plugin *self, bool is_collnet, int device, void *handle, void **listener)
{
    if (self->version >= 11 && is_collnet)
        return AS(collnet, 12)->listen(self->collnet_context, device, handle, listener);
    if (self->version >= 11)
        return AS(net, 12)->listen(self->net_context, device, handle, listener);
    if (is_collnet)
        return (self->version == 8 ? AS(collnet, 8)->listen : AS(collnet, 9)->listen)(device, handle, listener);
    return (self->version == 8 ? AS(net, 8)->listen : self->version == 9 ? AS(net, 9)->listen : AS(net, 10)->listen)(device, handle, listener);
}

nccl_result plugin_connect(plugin *self, void *handle, void **comm)
{
    void *offload = NULL;
    if (self->version >= 11)
        return AS(net, 12)->connect(self->net_context, 0, handle, comm, &offload);
    if (self->version == 10)
        return AS(net, 10)->connect(0, &(int){-1}, handle, comm, &offload);
    return (self->version == 8 ? AS(net, 8)->connect : AS(net, 9)->connect)(0, handle, comm, &offload);
}

nccl_result plugin_isend(plugin *self, const connection *to, void *data, size_t size, void **request)
{
    if (self->version == 8)
        return AS(net, 8)->isend(to->comm, data, (int)size, 0, to->region, request);
    if (self->version == 9)
        return AS(net, 9)->isend(to->comm, data, size, 0, to->region, request);
    return (self->version == 10 ? AS(net, 10)->isend : AS(net, 12)->isend)(to->comm, data, size, 0, to->region, NULL, request);
}

nccl_result plugin_irecv(plugin *self, const connection *from, void *data, size_t size, void **request)
{
    void *region = from->region, *event = NULL;
    int tag = 0;
    *request = (void *)1; /* As for the LL protocols, where NCCL says so that it could do without a completion. */
    if (self->version == 8)
        return AS(net, 8)->irecv(from->comm, 1, &data, &(int){(int)size}, &tag, &region, request);
    if (self->version == 9)
        return AS(net, 9)->irecv(from->comm, 1, &data, &size, &tag, &region, request);
    return (self->version == 10 ? AS(net, 10)->irecv : AS(net, 12)->irecv)(from->comm, 1, &data, &size, &tag, &region, &event, request);
}

#define SINCE_V9(name) (self->version < 11 ? AS(collnet, 9)->name : AS(collnet, 12)->name)

nccl_result plugin_iallreduce(communicator *comm, int channel, void *input, void *output, size_t count, const task *task, void **request)
{
    plugin *self = &comm->plugin;
    void *from = comm->send_regions[channel], *to = comm->receive_regions[channel];
    if (self->version == 8)
        return AS(collnet, 8)->iallreduce(comm->coll, input, output, (int)count, task->type, task->op, from, to, request);
    return SINCE_V9(iallreduce)(comm->coll, input, output, count, task->type, task->op, from, to, request);
}

nccl_result plugin_iwindow(communicator *comm, int channel, void *own, nccl_part *parts, size_t per_rank, size_t offset, size_t size,
                           const task *task, void **request)
{
    plugin *self = &comm->plugin;
    bool gathers = !strcmp(task->verb, "allgather");
    void *region = (gathers ? comm->send_regions : comm->receive_regions)[channel];
    nccl_part_v8 old[2];
    for (int i = 0; i < task->parts; i++) {
        parts[i].mhandle = (gathers ? comm->receive_regions : comm->send_regions)[channel];
        old[i] = (nccl_part_v8){parts[i].mhandle, parts[i].address, (uint32_t)parts[i].size};
    }
    if (gathers && self->version == 8)
        return AS(collnet, 8)->iallgather(comm->coll, own, task->parts, old, per_rank, offset, size, region, request);
    if (gathers)
        return SINCE_V9(iallgather)(comm->coll, own, task->parts, parts, per_rank, offset, size, region, request);
    if (self->version == 8)
        return AS(collnet, 8)->ireducescatter(comm->coll, task->parts, old, own, per_rank, offset, size, task->type, task->op, region, request);
    return SINCE_V9(ireducescatter)(comm->coll, task->parts, parts, own, per_rank, offset, size, task->type, task->op, region, request);
}
