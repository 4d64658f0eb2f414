#include "p4_switch.h"

#include <stdlib.h>
#include <string.h>

#define REGISTER_ALIGNMENT 64
#define KEY_BYTES (P4_MAX_KEYS * sizeof(uint64_t))

p4_switch *p4_allocate(p4_processor *process, uint32_t tables, size_t register_bytes, size_t counter_bytes)
{
    p4_switch *sw = calloc(1, sizeof *sw);
    if (!sw)
        return NULL;
    sw->process = process;
    /* Aligned by hand, since only calloc() leaves unused pages untouched. */
    sw->register_block = calloc(1, register_bytes + REGISTER_ALIGNMENT);
    sw->registers = (void *)(((uintptr_t)sw->register_block + REGISTER_ALIGNMENT - 1) & -(uintptr_t)REGISTER_ALIGNMENT);
    sw->register_bytes = register_bytes;
    sw->counters = calloc(1, counter_bytes);
    sw->tables = calloc(tables + 1, sizeof *sw->tables);
    if (!sw->registers || !sw->counters || !sw->tables) {
        p4_destroy(sw);
        return NULL;
    }
    sw->table_count = tables;
    return sw;
}

void p4_destroy(p4_switch *sw)
{
    for (uint32_t table = 0; table < sw->table_count; table++) {
        for (p4_bucket_set *set = sw->tables[table], *next; set; set = next) {
            for (uint32_t i = 0; i < set->capacity; i++)
                free(set->buckets[i]);
            next = set->next;
            free(set->buckets);
            free(set);
        }
    }
    for (uint32_t group = 0; group < sw->group_count; group++)
        free(sw->groups[group].replicas);
    free(sw->groups);
    free(sw->tables);
    free(sw->register_block);
    free(sw->counters);
    free(sw->written_ps);
    free(sw);
}

static p4_entry **find_bucket(const p4_bucket_set *set, const uint64_t *key) { return p4_find_bucket(set, key, P4_MAX_KEYS); }

static bool make_room(p4_bucket_set *set)
{
    if (2 * (set->count + 1) <= set->capacity)
        return true;
    p4_bucket_set grown = *set;
    grown.capacity = set->capacity ? 2 * set->capacity : 8;
    if (!(grown.buckets = calloc(grown.capacity, sizeof *grown.buckets)))
        return false;
    for (uint32_t i = 0; i < set->capacity; i++)
        if (set->buckets[i])
            *find_bucket(&grown, set->buckets[i]->key) = set->buckets[i];
    free(set->buckets);
    *set = grown;
    return true;
}

bool p4_add_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS],
                  uint32_t priority, uint32_t action, const uint64_t parameters[P4_MAX_PARAMETERS])
{
    p4_bucket_set **place = &sw->tables[table];
    while (*place && memcmp((*place)->mask, mask, KEY_BYTES))
        place = &(*place)->next;
    if (!*place && !(*place = calloc(1, sizeof **place)))
        return false;
    p4_bucket_set *set = *place;
    memcpy(set->mask, mask, KEY_BYTES);
    if (!make_room(set))
        return false;
    p4_entry **bucket = find_bucket(set, key);
    if (!*bucket) {
        if (!(*bucket = calloc(1, sizeof **bucket)))
            return false;
        set->count++;
    }
    p4_entry *entry = *bucket;
    for (int i = 0; i < P4_MAX_KEYS; i++)
        entry->key[i] = key[i] & mask[i];
    entry->action = action;
    entry->priority = priority;
    memcpy(entry->parameters, parameters, sizeof entry->parameters);
    return true;
}

static p4_bucket_set *find_set(p4_switch *sw, uint32_t table, const uint64_t *mask)
{
    p4_bucket_set *set = sw->tables[table];
    while (set && memcmp(set->mask, mask, KEY_BYTES))
        set = set->next;
    return set && set->count ? set : NULL;
}

const p4_entry *p4_find_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS])
{
    p4_bucket_set *set = find_set(sw, table, mask);
    return set ? *find_bucket(set, key) : NULL;
}

void p4_remove_entry(p4_switch *sw, uint32_t table, const uint64_t key[P4_MAX_KEYS], const uint64_t mask[P4_MAX_KEYS])
{
    p4_bucket_set *set = find_set(sw, table, mask);
    p4_entry **bucket = set ? find_bucket(set, key) : NULL;
    if (!bucket || !*bucket)
        return;
    free(*bucket);
    *bucket = NULL;
    set->count--;
    /* The entries that probed past it are placed again. */
    for (size_t at = (size_t)(bucket - set->buckets); set->buckets[at = (at + 1) & (set->capacity - 1)];) {
        p4_entry *entry = set->buckets[at];
        set->buckets[at] = NULL;
        *find_bucket(set, entry->key) = entry;
    }
}

uint64_t p4_entry_count(const p4_switch *sw)
{
    uint64_t count = 0;
    for (uint32_t table = 0; table < sw->table_count; table++)
        for (const p4_bucket_set *set = sw->tables[table]; set; set = set->next)
            count += set->count;
    for (uint32_t group = 0; group < sw->group_count; group++)
        count += sw->groups[group].count > 0;
    return count;
}

bool p4_set_multicast(p4_switch *sw, uint32_t group, const p4_replica *replicas, uint32_t count)
{
    if (group >= sw->group_count) {
        p4_group *groups = realloc(sw->groups, (group + 1) * sizeof *groups);
        if (!groups)
            return false;
        memset(groups + sw->group_count, 0, (group + 1 - sw->group_count) * sizeof *groups);
        sw->groups = groups;
        sw->group_count = group + 1;
    }
    p4_replica *copy = malloc((count + 1) * sizeof *copy);
    if (!copy)
        return false;
    memcpy(copy, replicas, count * sizeof *copy);
    free(sw->groups[group].replicas);
    sw->groups[group] = (p4_group){copy, count};
    return true;
}

void p4_bind_port(p4_switch *sw, uint32_t outside, uint32_t device_port)
{
    sw->device_ports[device_port] = (p4_device_port){.state = P4_PORT_BOUND, .outside = outside};
    sw->device_port_of[outside] = (uint16_t)device_port;
}

void p4_loop_port(p4_switch *sw, uint32_t device_port, uint32_t gbps)
{
    sw->device_ports[device_port] = (p4_device_port){.state = P4_PORT_LOOPED, .gbps = gbps};
}
