/* The structs that NCCL looks up. It takes the newest that it knows: 8 from NCCL 2.20, and 12 from 2.30. */
#include "collnet.h"
#include "device.h"
#include "net.h"
#include "requests.h"

#define EXPORTED __attribute__((visibility("default")))

/* These adapters drop what the plugin has no use for: contexts, traffic classes and the profiler's events. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static nccl_result close_nothing(void *what) { return NCCL_SUCCESS; }

/* ---- The net plugin */

static nccl_result isend_v8(void *comm, void *data, int size, int tag, void *region, void **request)
{
    return net_isend(comm, data, (size_t)size, tag, region, request);
}

static nccl_result irecv_v8(void *comm, int count, void **data, int *sizes, int *tags, void **regions, void **request)
{
    size_t size = count > 0 && sizes[0] > 0 ? (size_t)sizes[0] : 0;
    return net_irecv(comm, count, data, &size, tags, regions, request);
}

static nccl_result net_init_v10(nccl_logger *logger, void *profiler) { return device_init(logger); }

static nccl_result connect_v10(int device, void *config, void *handle, void **comm, void **offload)
{
    return net_connect(device, handle, comm, offload);
}

static nccl_result isend_v10(void *comm, void *data, size_t size, int tag, void *region, void *event, void **request)
{
    return net_isend(comm, data, size, tag, region, request);
}

static nccl_result irecv_v10(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **events, void **request)
{
    return net_irecv(comm, count, data, sizes, tags, regions, request);
}

static nccl_result init_v11(void **context, uint64_t comm_id, nccl_logger *logger)
{
    *context = &the_device;
    return device_init(logger);
}

static nccl_result net_init_v11(void **context, uint64_t comm_id, void *config, nccl_logger *logger, void *profiler)
{
    return init_v11(context, comm_id, logger);
}

static nccl_result net_listen_v11(void *context, int device, void *handle, void **listener) { return net_listen(device, handle, listener); }

static nccl_result connect_v11(void *context, int device, void *handle, void **comm, void **offload)
{
    return net_connect(device, handle, comm, offload);
}

#define EVERY_PLUGIN .name = "epic", .devices = device_count, .reg_mr = queue_register, .dereg_mr = queue_deregister, .test = queue_test
#define NET                                                                                                        \
    EVERY_PLUGIN, .accept = net_accept, .iflush = net_iflush, .close_send = queue_close, .close_recv = queue_close, \
                  .close_listen = net_close_listen
#define NET_SINCE_V11                                                                                                     \
    NET, .init = net_init_v11, .listen = net_listen_v11, .connect = connect_v11, .isend = isend_v10, .irecv = irecv_v10, \
         .finalize = close_nothing

EXPORTED nccl_net_v8 ncclNetPlugin_v8 = {NET, .init = device_init, .get_properties = device_properties_v8, .listen = net_listen,
                                         .connect = net_connect, .isend = isend_v8, .irecv = irecv_v8};
EXPORTED nccl_net_v9 ncclNetPlugin_v9 = {NET, .init = device_init, .get_properties = device_properties_v9, .listen = net_listen,
                                         .connect = net_connect, .isend = net_isend, .irecv = net_irecv};
EXPORTED nccl_net_v10 ncclNetPlugin_v10 = {NET, .init = net_init_v10, .get_properties = device_properties_v9, .listen = net_listen,
                                           .connect = connect_v10, .isend = isend_v10, .irecv = irecv_v10};
EXPORTED nccl_net_v11 ncclNetPlugin_v11 = {NET_SINCE_V11, .get_properties = device_properties_v11};
EXPORTED nccl_net_v12 ncclNetPlugin_v12 = {NET_SINCE_V11, .get_properties = device_properties_v12};

/* ---- The CollNet plugin */

static nccl_result iallreduce_v8(void *comm, void *input, void *output, int count, nccl_type type, nccl_op op, void *input_region,
                                 void *output_region, void **request)
{
    return collnet_iallreduce(comm, input, output, (size_t)count, type, op, input_region, output_region, request);
}

/* Too many parts are refused before they are read. */
static nccl_part *widen(const nccl_part_v8 *parts, int count, nccl_part wide[MAX_PARTS])
{
    for (int part = 0; part < count && part < MAX_PARTS; part++)
        wide[part] = (nccl_part){parts[part].mhandle, parts[part].address, parts[part].size};
    return wide;
}

static nccl_result iallgather_v8(void *comm, void *input, int part_count, nccl_part_v8 *parts, size_t bytes_per_rank,
                                 size_t window_offset, size_t window_bytes, void *input_region, void **request)
{
    nccl_part wide[MAX_PARTS];
    return collnet_iallgather(comm, input, part_count, widen(parts, part_count, wide), bytes_per_rank, window_offset, window_bytes,
                              input_region, request);
}

static nccl_result ireducescatter_v8(void *comm, int part_count, nccl_part_v8 *parts, void *output, size_t bytes_per_rank,
                                     size_t window_offset, size_t window_bytes, nccl_type type, nccl_op op, void *output_region,
                                     void **request)
{
    nccl_part wide[MAX_PARTS];
    return collnet_ireducescatter(comm, part_count, widen(parts, part_count, wide), output, bytes_per_rank, window_offset,
                                  window_bytes, type, op, output_region, request);
}

static nccl_result collnet_listen_v11(void *context, int device, void *handle, void **listener)
{
    return collnet_listen(device, handle, listener);
}

#define COLLNET                                                                                                   \
    EVERY_PLUGIN, .connect = collnet_connect, .reduce_support = collnet_reduce_support, .iflush = collnet_iflush, \
                  .close_coll = queue_close, .close_listen = close_nothing
#define COLLNET_SINCE_V9 COLLNET, .iallreduce = collnet_iallreduce, .iallgather = collnet_iallgather, .ireducescatter = collnet_ireducescatter
#define COLLNET_V9 COLLNET_SINCE_V9, .init = device_init, .get_properties = device_properties_v9, .listen = collnet_listen
#define COLLNET_SINCE_V11 COLLNET_SINCE_V9, .init = init_v11, .listen = collnet_listen_v11, .finalize = close_nothing

EXPORTED nccl_collnet_v8 ncclCollNetPlugin_v8 = {COLLNET, .init = device_init, .get_properties = device_properties_v8,
                                                 .listen = collnet_listen, .iallreduce = iallreduce_v8,
                                                 .iallgather = iallgather_v8, .ireducescatter = ireducescatter_v8};
EXPORTED nccl_collnet_v9 ncclCollNetPlugin_v9 = {COLLNET_V9};
EXPORTED nccl_collnet_v10 ncclCollNetPlugin_v10 = {COLLNET_V9};
EXPORTED nccl_collnet_v11 ncclCollNetPlugin_v11 = {COLLNET_SINCE_V11, .get_properties = device_properties_v11};
EXPORTED nccl_collnet_v12 ncclCollNetPlugin_v12 = {COLLNET_SINCE_V11, .get_properties = device_properties_v12};
