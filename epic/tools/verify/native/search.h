/* Exhaustive search of a model, in layers: first every state that needs no fault, then those that need one, and so on. */
#ifndef VERIFY_SEARCH_H
#define VERIFY_SEARCH_H

#include "model.h"

typedef struct search_config {
    uint32_t budget[FAULT_KINDS]; /* Each below 128. */
    uint32_t max_faults;          /* Of all kinds together. */
    uint32_t max_states;
    uint32_t reduces;   /* 0 takes every actor's moves, which finds the same, only later. */
    uint32_t harm_only; /* 1 goes on past a broken rule. */
} search_config;

typedef struct search_totals {
    uint64_t states, moves, node_states, path_length;
    uint32_t flaw;
} search_totals;

typedef struct step_report {
    uint32_t kind, actor, which;
    effect effect;
} step_report;

typedef struct search search;

/* Returns null if memory ran out. The config must outlive the search. */
search *search_create(const network_config *config, result_judge *judge);
void search_destroy(search *self);

/* For driving the same model with another explorer. */
model *search_model(search *self);

/* Starts from the state that search_walk() has reached; at first, the initial one. */
void search_begin(search *self, const search_config *config);

/* Works for a moment, and returns whether there is more to do. */
bool search_continue(search *self, search_totals *totals);

/* Makes move `index` of the path to the flaw. Call it for each in turn. Returns false if memory ran out. */
bool search_walk(search *self, uint32_t index, step_report *report);

/* For a report on the latest step. */
delivery search_delivery(const search *self, const step_report *report, uint32_t index);
const frame_view *search_frame(const search *self, uint32_t frame);
const char *search_rank_error(search *self, uint32_t actor);

#endif
