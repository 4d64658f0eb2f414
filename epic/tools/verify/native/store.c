#include "store.h"

#include <stdlib.h>
#include <string.h>

_Thread_local jmp_buf out_of_memory;

static void *granted(void *memory)
{
    if (!memory)
        longjmp(out_of_memory, 1);
    return memory;
}

void *allocate(size_t count, size_t size) { return granted(calloc(count + 1, size)); }

uint32_t *list_extend(word_list *list, size_t count)
{
    if (list->count + count >= list->capacity) {
        size_t capacity = (list->count + count) * 3 / 2 + 64;
        list->at = granted(realloc(list->at, capacity * sizeof *list->at));
        list->capacity = capacity;
    }
    list->count += count;
    return list->at + list->count - count;
}

static uint32_t hash_of(const uint32_t *words, size_t count)
{
    uint64_t hash = count;
    for (size_t i = 0; i < count; i += 2) {
        hash = (hash ^ words[i] ^ (i + 1 < count ? (uint64_t)words[i + 1] << 32 : 0)) * 0x9E3779B97F4A7C15u;
        hash ^= hash >> 29;
    }
    return (uint32_t)(hash * 0x9E3779B97F4A7C15u >> 32);
}

static void grow(store *self)
{
    size_t count = self->bucket_count ? 2 * self->bucket_count : 64;
    struct bucket *buckets = allocate(count, sizeof *buckets);
    for (size_t i = 0; i < self->bucket_count; i++) {
        if (!self->buckets[i].member_plus_one)
            continue;
        size_t at = self->buckets[i].hash & (count - 1);
        while (buckets[at].member_plus_one)
            at = (at + 1) & (count - 1);
        buckets[at] = self->buckets[i];
    }
    free(self->buckets);
    self->buckets = buckets;
    self->bucket_count = count;
}

uint32_t store_add(store *self, const uint32_t *words, size_t count)
{
    if (3 * (size_t)self->count >= 2 * self->bucket_count)
        grow(self);
    uint32_t hash = hash_of(words, count);
    size_t mask = self->bucket_count - 1, at = hash & mask;
    for (; self->buckets[at].member_plus_one; at = (at + 1) & mask) {
        if (self->buckets[at].hash != hash)
            continue;
        /* Members are compared in full, so that no state is ever mistaken for another. */
        word_span member = store_get(self, self->buckets[at].member_plus_one - 1);
        if (member.count == count && (!count || !memcmp(member.at, words, count * sizeof *words)))
            return self->buckets[at].member_plus_one - 1;
    }
    if (!self->width && self->words.count + count > UINT32_MAX)
        longjmp(out_of_memory, 1);
    uint32_t *copy = list_extend(&self->words, count);
    if (count)
        memcpy(copy, words, count * sizeof *words);
    if (!self->width)
        list_add(&self->ends, (uint32_t)self->words.count);
    self->buckets[at] = (struct bucket){hash, ++self->count};
    return self->count - 1;
}

void store_free(store *self)
{
    free(self->words.at);
    free(self->ends.at);
    free(self->buckets);
    *self = (store){.width = self->width};
}
