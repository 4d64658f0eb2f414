#include "snapshots.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bytes.h"

#define LINE 64

static snapshots *volatile watched;
static volatile bool overflowed;
static struct sigaction earlier_handler;
static size_t page_size;

static void add_extent(snapshots *self, void *memory, size_t size, uint8_t *original)
{
    self->extents[self->extent_count] = (extent){memory, memcpy(original, memory, size), size};
    self->extent_count++;
}

void snapshots_cover(snapshots *self, void *memory, size_t size) { add_extent(self, memory, size, allocate(size, 1)); }

/* Comparing all of a switch's registers after each packet would take a hundred times as long as the packet does.
 * Write protection finds the few pages in use, whatever the architecture and its externs. */
void snapshots_cover_sparse(snapshots *self, void *memory, size_t size)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t head = smaller(-(uintptr_t)memory % page_size, size), whole = (size - head) / page_size * page_size;
    self->guarded = (uint8_t *)memory + head;
    self->spare = allocate(MAX_EXTENTS, page_size);
    self->guarded_size = whole && !mprotect(self->guarded, whole, PROT_READ) ? whole : 0;
    snapshots_cover(self, memory, head);
    snapshots_cover(self, self->guarded + self->guarded_size, size - head - self->guarded_size);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    snapshots *self = watched;
    size_t offset = (uintptr_t)info->si_addr - (uintptr_t)self->guarded;
    uint8_t *page = self->guarded + offset / page_size * page_size;
    if (offset >= self->guarded_size || mprotect(page, page_size, PROT_READ | PROT_WRITE))
        sigaction(number, &earlier_handler, NULL); /* A real fault, which now happens again. */
    else if (self->extent_count == MAX_EXTENTS)
        overflowed = true;
    else
        add_extent(self, page, page_size, self->spare + self->extent_count * page_size);
}

void snapshots_watch(snapshots *self)
{
    watched = self;
    overflowed = false;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, &earlier_handler);
}

bool snapshots_unwatch(void)
{
    sigaction(SIGSEGV, &earlier_handler, NULL);
    return !overflowed;
}

/* A change is two words: the extent and the offset in it, and the new value. */
static void note_changes(snapshots *self, uint32_t number, size_t start, size_t end)
{
    const extent *each = &self->extents[number];
    for (size_t at = start; at < end; at += 4) {
        uint32_t now = 0, before = 0;
        memcpy(&now, each->memory + at, smaller(4, end - at));
        memcpy(&before, each->original + at, smaller(4, end - at));
        if (now != before) {
            list_add(&self->changes, (uint32_t)(at / 4) * MAX_EXTENTS + number);
            list_add(&self->changes, now);
        }
    }
}

uint32_t snapshots_save(snapshots *self)
{
    self->changes.count = 0;
    if (!self->saved.count)
        store_add(&self->saved, NULL, 0);
    for (uint32_t number = 0; number < self->extent_count; number++) {
        const extent *each = &self->extents[number];
        for (size_t at = 0; at < each->size; at += LINE) {
            size_t length = smaller(LINE, each->size - at);
            if (memcmp(each->memory + at, each->original + at, length))
                note_changes(self, number, at, at + length);
        }
    }
    return store_add(&self->saved, self->changes.at, self->changes.count);
}

void snapshots_restore(snapshots *self, uint32_t snapshot)
{
    for (uint32_t number = 0; number < self->extent_count; number++)
        memcpy(self->extents[number].memory, self->extents[number].original, self->extents[number].size);
    word_span changes = snapshot ? store_get(&self->saved, snapshot) : (word_span){0};
    for (uint32_t i = 0; i < changes.count; i += 2) {
        const extent *each = &self->extents[changes.at[i] % MAX_EXTENTS];
        size_t at = (size_t)(changes.at[i] / MAX_EXTENTS) * 4;
        memcpy(each->memory + at, &changes.at[i + 1], smaller(4, each->size - at));
    }
}

void snapshots_free(snapshots *self)
{
    if (self->guarded_size)
        mprotect(self->guarded, self->guarded_size, PROT_READ | PROT_WRITE);
    for (uint32_t number = 0; number < self->extent_count; number++)
        if ((uintptr_t)self->extents[number].original - (uintptr_t)self->spare >= MAX_EXTENTS * page_size)
            free(self->extents[number].original);
    free(self->spare);
    free(self->changes.at);
    store_free(&self->saved);
}
