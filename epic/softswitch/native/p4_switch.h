/* An instance of a translated P4 program: its tables, multicast groups and registers. */
#ifndef P4_SWITCH_H
#define P4_SWITCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define P4_MAX_KEYS 8
#define P4_MAX_PARAMETERS 16
#define P4_MAX_FRAME 16384
#define P4_PORTS 512
#define P4_STAMPED_BYTES 4

typedef struct p4_switch p4_switch;
typedef void p4_emit(void *context, uint32_t port, const uint8_t *frame, size_t length);
typedef uint64_t p4_queue_gauge(void *context, uint32_t port);
typedef uint8_t *p4_room_finder(void *context, uint32_t port, size_t length);
typedef void p4_processor(p4_switch *sw, uint32_t port, const uint8_t *frame, size_t length, uint64_t now_ns,
                          p4_emit *emit, void *context);

typedef struct p4_entry {
    uint64_t key[P4_MAX_KEYS];
    uint32_t action, priority;
    uint64_t parameters[P4_MAX_PARAMETERS];
    uint64_t hits, bytes; /* Bytes only in a table with a direct counter. */
} p4_entry;

/* The entries of a table that share a mask, hashed with linear probing. */
typedef struct p4_bucket_set {
    uint64_t mask[P4_MAX_KEYS];
    p4_entry **buckets;
    uint32_t capacity, count;
    struct p4_bucket_set *next;
} p4_bucket_set;

typedef struct p4_replica {
    uint32_t port, instance;
} p4_replica;

typedef struct p4_group {
    p4_replica *replicas;
    uint32_t count;
} p4_group;

/* For architectures whose programs number ports otherwise than the outside does. */
typedef struct p4_device_port {
    enum { P4_PORT_DOWN, P4_PORT_BOUND, P4_PORT_LOOPED } state;
    uint32_t outside;
    uint32_t gbps; /* This and the next are of a looped port. */
    uint64_t busy_until_ps;
} p4_device_port;

struct p4_switch {
    p4_processor *process;
    void *registers; /* All the state that packets change: flat, so that it can be copied. */
    size_t register_bytes;
    void *register_block;
    p4_bucket_set **tables;
    uint32_t table_count;
    p4_group *groups;
    uint32_t group_count;
    void *counters; /* Apart from the registers, since no packet depends on them. */
    p4_device_port device_ports[P4_PORTS];
    uint16_t device_port_of[P4_PORTS];
    p4_queue_gauge *queued_bytes; /* What waits at a port, asked with p4_process's context. Null if nothing ever does. */
    p4_room_finder *room_at_port; /* Where to deparse a frame, so that `emit` need not copy it. It or its answer may be null. */
    uint64_t delay_ps; /* For a simulator: what recirculation adds to the time of the frame being emitted. */
    uint64_t *written_ps; /* If it recirculates: for each P4_STAMPED_BYTES of the registers, when a pass changed them. */
};

/* Each translated program defines these three. An element of an array is read as big-endian bits. */
p4_switch *p4_create(void);
p4_processor p4_process;
void p4_read_array(const p4_switch *sw, uint32_t array, uint32_t pipe, uint64_t index, uint8_t *bytes);

p4_switch *p4_allocate(p4_processor *process, uint32_t tables, size_t register_bytes, size_t counter_bytes);
void p4_destroy(p4_switch *sw);

/* An entry with the same key and mask is replaced. Both return false if memory ran out. */
bool p4_add_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS],
                  uint32_t priority, uint32_t action, const uint64_t parameters[P4_MAX_PARAMETERS]);
bool p4_set_multicast(p4_switch *sw, uint32_t group, const p4_replica *replicas, uint32_t count);

/* Ports are below P4_PORTS. What a looped port sends comes back in by it. */
void p4_bind_port(p4_switch *sw, uint32_t outside, uint32_t device_port);
void p4_loop_port(p4_switch *sw, uint32_t device_port, uint32_t gbps);

/* The bucket that holds the masked key, or else the empty one where it belongs. Fields past `count` are zeros. */
static inline p4_entry **p4_find_bucket(const p4_bucket_set *set, const uint64_t *key, int count)
{
    uint64_t hash = 0;
    for (int i = count; i--;)
        hash = (hash ^ (key[i] & set->mask[i])) * 0x9E3779B97F4A7C15u;
    for (uint32_t at = (uint32_t)(hash >> 32);; at++) {
        p4_entry **bucket = &set->buckets[at & (set->capacity - 1)];
        uint64_t difference = 0;
        for (int i = 0; *bucket && i < count; i++)
            difference |= (*bucket)->key[i] ^ (key[i] & set->mask[i]);
        if (!difference)
            return bucket;
    }
}

/* The matching entry of highest priority, or null. */
static inline p4_entry *p4_lookup(const p4_switch *sw, uint32_t table, const uint64_t *key, int count)
{
    p4_entry *best = NULL;
    for (const p4_bucket_set *set = sw->tables[table]; set; set = set->next) {
        p4_entry *entry = set->count ? *p4_find_bucket(set, key, count) : NULL;
        if (entry && (!best || entry->priority > best->priority))
            best = entry;
    }
    if (best)
        best->hits++;
    return best;
}

/* The entry with this key and mask, or null. */
const p4_entry *p4_find_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS]);
void p4_remove_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS]);

/* In all tables, plus the multicast groups that have replicas. */
uint64_t p4_entry_count(const p4_switch *sw);

#endif
