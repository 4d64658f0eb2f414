/* Takes the place of the core's arena.h. A rank's state is one block, in which ASan would see no overflow
 * from one buffer into the next; so this leaves a poisoned gap after each. */
#ifndef EPIC_ARENA_H
#define EPIC_ARENA_H

#include <sanitizer/asan_interface.h>
#include <stddef.h>
#include <stdint.h>

#define FENCE_BYTES 64

typedef struct epic_arena {
    uint8_t *base;
    size_t used;
} epic_arena;

static inline void *epic_take(epic_arena *arena, size_t count, size_t size)
{
    size_t start = (arena->used + 15) & ~(size_t)15, end = start + count * size;
    arena->used = end + FENCE_BYTES;
    if (!arena->base)
        return NULL;
    ASAN_POISON_MEMORY_REGION(arena->base + end, FENCE_BYTES);
    return arena->base + start;
}

#endif
