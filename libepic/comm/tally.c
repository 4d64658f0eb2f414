#include "tally.h"

#include <stdlib.h>
#include <string.h>

#include "call.h"

#define MAX_WHY_LENGTH 200

typedef struct tally_row {
    epic_tally tally;
    struct tally_row *next;
    char why[MAX_WHY_LENGTH + 1];
} tally_row;

static tally_row *find_or_add(tally_list *list, epic_kind kind, epic_type type, const char *why)
{
    tally_row **link = &list->first;
    for (tally_row *row; (row = *link); link = &row->next)
        if (row->tally.kind == kind && row->tally.type == type && !strncmp(row->why, why, MAX_WHY_LENGTH))
            return row;
    tally_row *row = calloc(1, sizeof *row);
    if (!row)
        return NULL;
    strncpy(row->why, why, MAX_WHY_LENGTH);
    row->tally = (epic_tally){.kind = kind, .type = type, .why_on_hosts = row->why};
    __atomic_store_n(link, row, __ATOMIC_RELEASE);
    return row;
}

static void increase(uint64_t *field, uint64_t more) { __atomic_store_n(field, *field + more, __ATOMIC_RELEASE); }

void tally_add(tally_list *list, epic_kind kind, epic_type type, uint64_t bytes, const char *why)
{
    pthread_mutex_lock(&list->lock);
    tally_row *row = find_or_add(list, kind, type, why);
    if (row) {
        increase(&row->tally.bytes, bytes);
        increase(&row->tally.calls, 1);
        increase(&list->calls, 1);
    }
    pthread_mutex_unlock(&list->lock);
}

void tally_add_call(tally_list *list, const epic_call *call, uint32_t ranks, const char *why)
{
    uint64_t count = call->input_counts ? 0 : call->count;
    for (uint32_t rank = 0; call->input_counts && rank < ranks; rank++)
        count += call->input_counts[rank];
    tally_add(list, call->kind, call->type, count << epic_size_log(call->type), why);
    if (call->gather_count)
        tally_add(list, EPIC_ALLGATHER, call->gather_type, call->gather_count << epic_size_log(call->gather_type), why);
}

const epic_tally *tally_next(const tally_list *list, const epic_tally *previous)
{
    tally_row *row = __atomic_load_n(previous ? &((const tally_row *)previous)->next : &list->first, __ATOMIC_ACQUIRE);
    return row ? &row->tally : NULL;
}

void tally_free(tally_list *list)
{
    for (tally_row *row; (row = list->first); free(row))
        list->first = row->next;
}
