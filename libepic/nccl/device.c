#define _GNU_SOURCE
#include "device.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm_state.h"

#define DEFAULT_TIMEOUT_SECONDS 600
#define LONGEST_TIMEOUT_SECONDS 1e9

nccl_device the_device;
static _Atomic pid_t owner; /* 0 until the device is known. */

uint64_t unique_number(void)
{
    uint64_t number;
    return getentropy(&number, sizeof number) ? 0 : number;
}

static bool read_settings(epic_options *options, nccl_fault *fault)
{
    const char *timeout = getenv("EPIC_NCCL_TIMEOUT"), *tolerance = getenv("EPIC_TOLERANCE"), *manager = getenv("EPIC_MANAGER");
    char *end = NULL;
    double seconds = timeout && *timeout ? strtod(timeout, &end) : DEFAULT_TIMEOUT_SECONDS;
    if (!(seconds > 0) || (end && *end))
        return fault_set(fault, NCCL_INVALID_ARGUMENT, "EPIC_NCCL_TIMEOUT must be a positive number of seconds, not '%s'", timeout);
    if (!manager || !*manager)
        return fault_set(fault, NCCL_INVALID_USAGE, "EPIC_MANAGER is not set: start this with `epicc launch`, or set it");
    *options = (epic_options){
        .timeout_ns = 1 + (uint64_t)(1e9 * (seconds < LONGEST_TIMEOUT_SECONDS ? seconds : LONGEST_TIMEOUT_SECONDS)),
        .tolerance = tolerance && *tolerance ? EPIC_TOLERANCE_INHERITED : EPIC_TOLERANCE_RING,
    };
    return true;
}

static void take_from(const epic_comm *comm)
{
    const epic_group *group = comm->link.group;
    const epic_member *own = &group->members[0];
    the_device.member = (epic_member){.mac = own->mac, .gateway_mac = own->gateway_mac, .address = own->address,
                                      .gateway = own->gateway, .subnet_mask = own->subnet_mask};
    the_device.ring = group->everyone;
    the_device.ring.seats = NULL;
    the_device.traffic = group->traffic;
    the_device.uses_verbs = own->qpn_count;
    the_device.options.min_retransmit_ns = comm->options.min_retransmit_ns;
    snprintf(the_device.local_fabric, sizeof the_device.local_fabric, "%s", group->local_fabric ? group->local_fabric : "");
}

/* It places a process on a local fabric. On a real one its addresses do, so there it need not be known. */
static uint32_t job_rank(void)
{
    const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *text = getenv(variables[i]);
        if (text && *text)
            return (uint32_t)strtoul(text, NULL, 10);
    }
    return 0;
}

bool device_join(uint64_t number, uint32_t rank, uint32_t ranks, epic_comm **comm, nccl_fault *fault)
{
    char name[32];
    snprintf(name, sizeof name, "nccl.%016" PRIx64, number);
    epic_status status = epic_connect_subgroup(name, job_rank(), rank, ranks, &the_device.options, comm);
    return fault_check(fault, status, *comm);
}

/* A group of this process alone says where it is, and opening that shows that it may use its NIC. */
static bool ask_manager(nccl_fault *fault)
{
    uint64_t number = unique_number();
    if (!number)
        return fault_set(fault, NCCL_SYSTEM_ERROR, "cannot get a random number: %s", strerror(errno));
    epic_comm *comm;
    bool has_joined = device_join(number, 0, 1, &comm, fault);
    if (has_joined)
        take_from(comm);
    epic_close(comm);
    return has_joined;
}

nccl_result device_init(nccl_logger *logger)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    log_through(logger);
    if (owner && owner != getpid())
        return REFUSE(NCCL_INVALID_USAGE, "the plugin belongs to the parent process, and a forked child cannot use it");
    nccl_fault fault = {0};
    pthread_mutex_lock(&lock);
    if (!owner && read_settings(&the_device.options, &fault) && ask_manager(&fault)) {
        uint32_t address = the_device.member.address;
        LOG_INFO("this process has the address %u.%u.%u.%u on the fabric, and uses %s", address >> 24, address >> 16 & 255,
                 address >> 8 & 255, address & 255, the_device.uses_verbs ? "verbs" : "the software transport");
        owner = getpid();
    }
    pthread_mutex_unlock(&lock);
    return fault.result ? REFUSE(fault.result, "the plugin cannot be used: %s", fault.reason) : NCCL_SUCCESS;
}

nccl_result device_check(int device)
{
    if (!owner)
        return REFUSE(NCCL_INVALID_USAGE, "the plugin has not been initialized");
    return device ? REFUSE(NCCL_INVALID_ARGUMENT, "there is no device %d", device) : NCCL_SUCCESS;
}

nccl_result device_count(int *count)
{
    *count = owner != 0;
    return NCCL_SUCCESS;
}

/* NCCL merges the devices of a node's processes, and those of the two plugins, by name. So all have the same. */
#define PROPERTIES                                                                                                   \
    .name = "epic", .ptr_support = NCCL_POINTER_HOST, .speed = (int)(the_device.traffic.link_rate / 1000000),         \
    .max_comms = MAX_CONNECTIONS, .max_recvs = 1
#define PROPERTIES_SINCE_V9 PROPERTIES, .v_props.ndevs = 1, .max_p2p_bytes = MAX_REQUEST_BYTES, .max_coll_bytes = MAX_REQUEST_BYTES

static nccl_result describe(int device, void *to, const void *properties, size_t size)
{
    nccl_result result = device_check(device);
    if (!result)
        memcpy(to, properties, size);
    return result;
}

nccl_result device_properties_v8(int device, void *to)
{
    nccl_properties_v8 properties = {PROPERTIES};
    return describe(device, to, &properties, sizeof properties);
}

nccl_result device_properties_v9(int device, void *to)
{
    nccl_properties_v9 properties = {PROPERTIES_SINCE_V9};
    return describe(device, to, &properties, sizeof properties);
}

nccl_result device_properties_v11(int device, void *to)
{
    nccl_properties_v11 properties = {PROPERTIES_SINCE_V9, .max_multi_request_size = 1};
    return describe(device, to, &properties, sizeof properties);
}

nccl_result device_properties_v12(int device, void *to)
{
    nccl_properties_v12 properties = {PROPERTIES_SINCE_V9, .max_multi_request_size = 1, .rail_id = NCCL_NO_ID, .plane_id = NCCL_NO_ID};
    return describe(device, to, &properties, sizeof properties);
}
