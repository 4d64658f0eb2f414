/* NCCL's interface for network plugins, versions 8 to 12, declared here so that the plugin builds without NCCL or CUDA.
 * A field's name is NCCL's in snake case. A struct is declared once for all versions that lay it out alike. */
#ifndef EPIC_NCCL_ABI_H
#define EPIC_NCCL_ABI_H

#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_SIZE 128
#define NCCL_POINTER_HOST 1
#define NCCL_SUBSYSTEM_INIT 0x1
#define NCCL_SUBSYSTEM_NET 0x10
#define NCCL_NO_ID (-1)

typedef enum {
    NCCL_SUCCESS,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INTERNAL_ERROR,
    NCCL_INVALID_ARGUMENT,
    NCCL_INVALID_USAGE,
    NCCL_REMOTE_ERROR,
} nccl_result;

typedef enum {
    NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_UINT32, NCCL_INT64, NCCL_UINT64,
    NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_BFLOAT16,
} nccl_type;

typedef enum { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN } nccl_op;
typedef enum { NCCL_LEVEL_WARN = 2, NCCL_LEVEL_INFO } nccl_level;

typedef void nccl_logger(nccl_level level, unsigned long subsystems, const char *file, int line, const char *format, ...);

/* ---- Devices */

typedef struct {
    char *name, *pci_path;
    uint64_t guid;
    int ptr_support, reg_is_global, speed, port;
    float latency;
    int max_comms, max_recvs, net_device_type, net_device_version;
} nccl_properties_v8;

/* Later versions only append to these fields, but version 12 also has room for more merged devices. */
#define NCCL_PROPERTIES_SINCE_V9(most_merged)                       \
    char *name, *pci_path;                                          \
    uint64_t guid;                                                  \
    int ptr_support, reg_is_global, force_flush, speed, port;       \
    float latency;                                                  \
    int max_comms, max_recvs, net_device_type, net_device_version;  \
    struct {                                                        \
        int ndevs, devs[most_merged];                               \
    } v_props;                                                      \
    size_t max_p2p_bytes, max_coll_bytes

typedef struct {
    NCCL_PROPERTIES_SINCE_V9(4);
} nccl_properties_v9, nccl_properties_v10;

typedef struct {
    NCCL_PROPERTIES_SINCE_V9(4);
    int max_multi_request_size;
} nccl_properties_v11;

typedef struct {
    NCCL_PROPERTIES_SINCE_V9(8);
    int max_multi_request_size;
    int16_t rail_id, plane_id;
} nccl_properties_v12;

/* ---- Functions that both kinds of plugin have, or several versions */

typedef nccl_result nccl_devices(int *count);
typedef nccl_result nccl_get_properties(int device, void *properties); /* Those of the plugin's version. */
typedef nccl_result nccl_listen_v8(int device, void *handle, void **listener);
typedef nccl_result nccl_listen_v11(void *context, int device, void *handle, void **listener);
typedef nccl_result nccl_reg_mr(void *comm, void *data, size_t size, int pointer_type, void **region);
typedef nccl_result nccl_dereg_mr(void *comm, void *region);
typedef nccl_result nccl_test(void *request, int *done, int *size);
typedef nccl_result nccl_close(void *what);
typedef void nccl_optional(void); /* NCCL does without it if it is null. */

/* ---- The net plugin */

typedef nccl_result nccl_net_connect_v8(int device, void *handle, void **comm, void **offload);
typedef nccl_result nccl_accept(void *listener, void **comm, void **offload);
typedef nccl_result nccl_isend_v10(void *comm, void *data, size_t size, int tag, void *region, void *event, void **request);
typedef nccl_result nccl_irecv_v10(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **events,
                                   void **request);
typedef nccl_result nccl_net_iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request);

#define NCCL_NET_FROM_ACCEPT(isend_type, irecv_type)      \
    nccl_accept *accept;                                  \
    nccl_reg_mr *reg_mr;                                  \
    nccl_optional *reg_mr_dma_buf;                        \
    nccl_dereg_mr *dereg_mr;                              \
    isend_type *isend;                                    \
    irecv_type *irecv;                                    \
    nccl_net_iflush *iflush;                              \
    nccl_test *test;                                      \
    nccl_close *close_send, *close_recv, *close_listen;   \
    nccl_optional *get_device_mr, *irecv_consumed

typedef nccl_result nccl_isend_v8(void *comm, void *data, int size, int tag, void *region, void **request);
typedef nccl_result nccl_irecv_v8(void *comm, int count, void **data, int *sizes, int *tags, void **regions, void **request);

typedef struct {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v8 *listen;
    nccl_net_connect_v8 *connect;
    NCCL_NET_FROM_ACCEPT(nccl_isend_v8, nccl_irecv_v8);
} nccl_net_v8;

typedef nccl_result nccl_isend_v9(void *comm, void *data, size_t size, int tag, void *region, void **request);
typedef nccl_result nccl_irecv_v9(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **request);

typedef struct {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v8 *listen;
    nccl_net_connect_v8 *connect;
    NCCL_NET_FROM_ACCEPT(nccl_isend_v9, nccl_irecv_v9);
    nccl_optional *make_v_device;
} nccl_net_v9;

typedef struct {
    const char *name;
    nccl_result (*init)(nccl_logger *logger, void *profiler);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v8 *listen;
    nccl_result (*connect)(int device, void *config, void *handle, void **comm, void **offload);
    NCCL_NET_FROM_ACCEPT(nccl_isend_v10, nccl_irecv_v10);
    nccl_optional *make_v_device;
} nccl_net_v10;

typedef struct {
    const char *name;
    nccl_result (*init)(void **context, uint64_t comm_id, void *config, nccl_logger *logger, void *profiler);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v11 *listen;
    nccl_result (*connect)(void *context, int device, void *handle, void **comm, void **offload);
    NCCL_NET_FROM_ACCEPT(nccl_isend_v10, nccl_irecv_v10);
    nccl_optional *make_v_device;
    nccl_close *finalize;
    nccl_optional *set_net_attr;
} nccl_net_v11, nccl_net_v12;

/* ---- The CollNet plugin */

typedef struct {
    void *mhandle, *address;
    uint32_t size;
} nccl_part_v8;

typedef struct {
    void *mhandle, *address;
    size_t size;
} nccl_part;

#define NCCL_COLLNET_FROM_CONNECT(count_type, part_type)                                                                   \
    nccl_result (*connect)(void *handles[], int ranks, int rank, void *listener, void **comm);                             \
    nccl_result (*reduce_support)(nccl_type type, nccl_op op, int *is_supported);                                          \
    nccl_reg_mr *reg_mr;                                                                                                   \
    nccl_optional *reg_mr_dma_buf;                                                                                         \
    nccl_dereg_mr *dereg_mr;                                                                                               \
    nccl_result (*iallreduce)(void *comm, void *input, void *output, count_type count, nccl_type type, nccl_op op,         \
                              void *input_region, void *output_region, void **request);                                    \
    nccl_result (*iallgather)(void *comm, void *input, int part_count, part_type *parts, size_t bytes_per_rank,            \
                              size_t window_offset, size_t window_bytes, void *input_region, void **request);              \
    nccl_result (*ireducescatter)(void *comm, int part_count, part_type *parts, void *output, size_t bytes_per_rank,       \
                                  size_t window_offset, size_t window_bytes, nccl_type type, nccl_op op,                   \
                                  void *output_region, void **request);                                                    \
    nccl_result (*iflush)(void *comm, void *data, int size, void *region, void **request);                                 \
    nccl_test *test;                                                                                                       \
    nccl_close *close_coll, *close_listen

typedef struct {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v8 *listen;
    NCCL_COLLNET_FROM_CONNECT(int, nccl_part_v8);
} nccl_collnet_v8;

typedef struct {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v8 *listen;
    NCCL_COLLNET_FROM_CONNECT(size_t, nccl_part);
    nccl_optional *make_v_device;
} nccl_collnet_v9, nccl_collnet_v10;

typedef struct {
    const char *name;
    nccl_result (*init)(void **context, uint64_t comm_id, nccl_logger *logger);
    nccl_devices *devices;
    nccl_get_properties *get_properties;
    nccl_listen_v11 *listen;
    NCCL_COLLNET_FROM_CONNECT(size_t, nccl_part);
    nccl_optional *make_v_device;
    nccl_close *finalize;
} nccl_collnet_v11, nccl_collnet_v12;

#endif
