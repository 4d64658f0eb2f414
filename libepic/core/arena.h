/* All of a rank's state lives in one block, so that it can be copied, restored in place and hashed. */
#ifndef EPIC_ARENA_H
#define EPIC_ARENA_H

#include <stddef.h>
#include <stdint.h>

/* With a null `base` an arena only measures. The block must start zeroed. */
typedef struct epic_arena {
    uint8_t *base;
    size_t used;
} epic_arena;

static inline void *epic_take(epic_arena *arena, size_t count, size_t size)
{
    size_t start = (arena->used + 15) & ~(size_t)15;
    arena->used = start + count * size;
    return arena->base ? arena->base + start : NULL;
}

#endif
