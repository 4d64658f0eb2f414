/* Lists and sets of 32-bit words. A set numbers its members from 0, so that equal things are equal numbers. */
#ifndef VERIFY_STORE_H
#define VERIFY_STORE_H

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

#define NONE UINT32_MAX

/* Where every allocation goes if it fails. Each entry point sets it. */
extern _Thread_local jmp_buf out_of_memory;

void *allocate(size_t count, size_t size);

typedef struct word_list {
    uint32_t *at;
    size_t count, capacity;
} word_list;

/* Returns the new words, which are not set. Earlier pointers into the list become invalid. */
uint32_t *list_extend(word_list *list, size_t count);

static inline void list_add(word_list *list, uint32_t word) { *list_extend(list, 1) = word; }

typedef struct word_span {
    const uint32_t *at;
    uint32_t count;
} word_span;

typedef struct store {
    uint32_t width; /* Of every member; 0 if they differ. */
    uint32_t count;
    word_list words, ends;
    struct bucket { uint32_t hash, member_plus_one; } *buckets;
    size_t bucket_count;
} store;

/* The member's number. It is new if that is the count from before the call. */
uint32_t store_add(store *self, const uint32_t *words, size_t count);
void store_free(store *self);

/* Valid until the next addition. */
static inline word_span store_get(const store *self, uint32_t member)
{
    if (self->width)
        return (word_span){self->words.at + (size_t)member * self->width, self->width};
    uint32_t start = member ? self->ends.at[member - 1] : 0;
    return (word_span){self->words.at + start, self->ends.at[member] - start};
}

#endif
