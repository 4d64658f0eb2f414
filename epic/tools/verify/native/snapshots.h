/* Saves and restores a node's memory in place. A snapshot holds only the words that differ from the start. */
#ifndef VERIFY_SNAPSHOTS_H
#define VERIFY_SNAPSHOTS_H

#include <stdbool.h>

#include "store.h"

#define MAX_EXTENTS 256

typedef struct extent {
    uint8_t *memory, *original;
    size_t size;
} extent;

typedef struct snapshots {
    extent extents[MAX_EXTENTS];
    volatile uint32_t extent_count;
    uint8_t *guarded, *spare; /* Whole pages that become extents when first written; room for their originals. */
    size_t guarded_size;
    store saved;
    word_list changes;
} snapshots;

/* What the memory holds now is snapshot 0. */
void snapshots_cover(snapshots *self, void *memory, size_t size);

/* The same, for megabytes of which little is ever written. Only one such block each. */
void snapshots_cover_sparse(snapshots *self, void *memory, size_t size);

/* Sparse memory may be written only between these two. The second says whether every page written was tracked. */
void snapshots_watch(snapshots *self);
bool snapshots_unwatch(void);

uint32_t snapshots_save(snapshots *self);
void snapshots_restore(snapshots *self, uint32_t snapshot);
void snapshots_free(snapshots *self);

#endif
