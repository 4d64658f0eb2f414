#include "search.h"

#include <stdlib.h>

#include "bytes.h"

#define VISITS_PER_TURN 20000 /* Between turns, Python sees Ctrl-C. */
#define MOVES_SHOWN_WHEN_STUCK 24
#define TOPS 0x80808080u

/* A way to a state. A state has several only if none of them spends less of every kind of fault than another. */
typedef struct visit {
    uint32_t state, parent, earlier; /* `earlier` is of the same state. */
    uint32_t spent;                  /* A byte for each kind of fault. */
    move move;
} visit;

#define VISIT_WORDS (sizeof(visit) / sizeof(uint32_t))

struct search {
    model model;
    search_config config;
    search_totals totals;
    uint32_t cursor[MAX_STATE_WORDS];
    store states;
    word_list visits, latest_visit, path;
    uint32_t layer;                            /* The number of faults on the way to each of its visits. */
    uint32_t next, layer_visits, layer_states; /* The next visit to expand, and where its layer starts. */
    bool injects;                              /* The layer is closed, and its faults are making the next. */
    uint32_t next_visits, next_states;
    /* For each of the layer's new states that is not yet known to finish: successors, their number, the state. */
    word_list doubts, finishes;
};

static visit *visit_at(const search *self, uint32_t index) { return (visit *)(self->visits.at + index * VISIT_WORDS); }
static uint32_t visit_count(const search *self) { return (uint32_t)(self->visits.count / VISIT_WORDS); }

static void load_state(const search *self, uint32_t number, uint32_t *state)
{
    memcpy(state, store_get(&self->states, number).at, self->model.width * sizeof *state);
}

static uint32_t reach(search *self, const uint32_t *state, uint32_t spent, uint32_t parent, move made)
{
    uint32_t number = store_add(&self->states, state, self->model.width);
    if (number == self->latest_visit.count) {
        list_add(&self->latest_visit, NONE);
        list_add(&self->finishes, false);
    }
    for (uint32_t at = self->latest_visit.at[number]; at != NONE; at = visit_at(self, at)->earlier)
        if ((((spent | TOPS) - visit_at(self, at)->spent) & TOPS) == TOPS)
            return number;
    visit added = {number, parent, self->latest_visit.at[number], spent, made};
    self->latest_visit.at[number] = visit_count(self);
    memcpy(list_extend(&self->visits, VISIT_WORDS), &added, sizeof added);
    return number;
}

static void add_to_path(search *self, move made) { memcpy(list_extend(&self->path, 1), &made, sizeof made); }

static void trace_back(search *self, uint32_t last)
{
    size_t length = 0;
    for (uint32_t at = last; at; at = visit_at(self, at)->parent)
        length++;
    list_extend(&self->path, length);
    for (uint32_t at = last; at; at = visit_at(self, at)->parent)
        memcpy(&self->path.at[--length], &visit_at(self, at)->move, sizeof(move));
}

static uint32_t list_moves(const search *self, const uint32_t *state, uint32_t faults, move *moves)
{
    uint32_t actors = self->config.reduces ? model_sufficient_actors(&self->model, state) : UINT32_MAX;
    return model_moves(&self->model, state, actors, faults, moves);
}

static uint32_t affordable_faults(const search *self, uint32_t spent)
{
    uint32_t faults = 0;
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        faults |= (uint32_t)((spent >> 8 * kind & 0xFF) < self->config.budget[kind]) << kind;
    return faults;
}

static void expand(search *self, uint32_t index)
{
    visit from = *visit_at(self, index);
    uint32_t state[MAX_STATE_WORDS], next[MAX_STATE_WORDS], successors[MAX_MOVES], found = 0;
    uint32_t faults = self->injects ? affordable_faults(self, from.spent) : 0;
    if (self->injects && !faults)
        return;
    move moves[MAX_MOVES];
    bool finishes = false;
    load_state(self, from.state, state);
    for (uint32_t i = 0, count = list_moves(self, state, faults, moves); i < count; i++) {
        effect done;
        memcpy(next, state, self->model.width * sizeof *state);
        if (!model_apply(&self->model, next, moves[i], &done))
            continue;
        self->totals.moves++;
        if (done.reaction.flaw.kind >= (self->config.harm_only ? FLAW_WRONG_RESULT : FLAW_EARLY_ACK)) {
            self->totals.flaw = done.reaction.flaw.kind;
            trace_back(self, index);
            add_to_path(self, moves[i]);
            return;
        }
        uint32_t cost = faults ? 1u << 8 * (moves[i].kind - FIRST_FAULT) : 0;
        successors[found] = reach(self, next, from.spent + cost, index, moves[i]);
        finishes |= successors[found++] < self->layer_states;
    }
    if (faults || from.earlier != NONE)
        return;
    /* A packet that is resent for ever breaks no call, so it does not count as harm. */
    if (finishes || ((!found || self->config.harm_only) && model_has_returned(&self->model, state))) {
        self->finishes.at[from.state] = true;
    } else {
        memcpy(list_extend(&self->doubts, found), successors, found * sizeof *successors);
        list_add(&self->doubts, found);
        list_add(&self->doubts, from.state);
    }
}

/* Goes on from a doomed state until the run repeats itself, to show what it is stuck in. */
static void show_stuck(search *self, uint32_t number)
{
    uint32_t seen[MOVES_SHOWN_WHEN_STUCK + 1] = {number}, state[MAX_STATE_WORDS];
    for (uint32_t length = 1; length <= MOVES_SHOWN_WHEN_STUCK; length++) {
        move moves[MAX_MOVES];
        load_state(self, seen[length - 1], state);
        uint32_t count = list_moves(self, state, 0, moves), i = 0;
        for (; i < count; i++) {
            load_state(self, seen[length - 1], state);
            model_apply(&self->model, state, moves[i], &(effect){0});
            seen[length] = store_add(&self->states, state, self->model.width);
            uint32_t earlier = 0;
            while (seen[earlier] != seen[length])
                earlier++;
            if (earlier == length)
                break;
        }
        if (i == count)
            return;
        add_to_path(self, moves[i]);
    }
}

/* Every state of the layer must lead, without the help of another fault, to one in which all ranks have returned and
 * nothing is left to resend. Most moves lead to later states, so sweeping backward settles that in a few rounds. */
static void check_finishing(search *self)
{
    const uint32_t *doubts = self->doubts.at;
    uint32_t *finishes = self->finishes.at;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t end = self->doubts.count; end; end -= 2 + doubts[end - 2]) {
            uint32_t state = doubts[end - 1];
            for (uint32_t i = 0; !finishes[state] && i < doubts[end - 2]; i++)
                changed |= finishes[state] = finishes[doubts[end - 3 - i]];
        }
    }
    self->doubts.count = 0;
    for (uint32_t state = self->layer_states; state < self->states.count; state++) {
        if (!finishes[state]) {
            self->totals.flaw = FLAW_CANNOT_FINISH;
            trace_back(self, self->latest_visit.at[state]);
            show_stuck(self, state);
            return;
        }
    }
}

/* Returns false when no state is left. */
static bool advance(search *self)
{
    if (self->next < (self->injects ? self->next_visits : visit_count(self))) {
        expand(self, self->next++);
    } else if ((self->injects = !self->injects)) {
        check_finishing(self);
        self->next = self->layer++ < self->config.max_faults ? self->layer_visits : visit_count(self);
        self->next_visits = visit_count(self);
        self->next_states = self->states.count;
    } else {
        self->layer_visits = self->next_visits;
        self->layer_states = self->next_states;
    }
    if (!self->totals.flaw && self->states.count > self->config.max_states)
        self->totals.flaw = LIMIT_STATES;
    return !self->totals.flaw && self->layer_visits < visit_count(self);
}

static bool take_turn(search *self)
{
    if (!self->visits.count)
        reach(self, self->cursor, 0, NONE, (move){0});
    for (int i = 0; i < VISITS_PER_TURN; i++)
        if (!advance(self))
            return false;
    return true;
}

bool search_continue(search *self, search_totals *totals)
{
    volatile bool goes_on = false;
    if (setjmp(out_of_memory))
        self->totals.flaw = LIMIT_MEMORY;
    else
        goes_on = take_turn(self);
    *totals = self->totals;
    totals->states = self->states.count;
    totals->path_length = self->path.count;
    for (uint32_t i = 0; i < self->model.config->actor_count; i++)
        totals->node_states += self->model.reactions.nodes[i].memory.saved.count;
    return goes_on;
}

void search_begin(search *self, const search_config *config)
{
    word_list *lists[] = {&self->visits, &self->latest_visit, &self->path, &self->doubts, &self->finishes};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        free(lists[i]->at);
        *lists[i] = (word_list){0};
    }
    store_free(&self->states);
    self->states.width = self->model.width;
    self->config = *config;
    self->totals = (search_totals){0};
    self->layer = self->next = self->layer_visits = self->layer_states = 0;
    self->injects = false;
}

search *search_create(const network_config *config, result_judge *judge)
{
    search *volatile self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    if (setjmp(out_of_memory)) {
        search_destroy(self);
        return NULL;
    }
    model_init(&self->model, config, judge);
    return self;
}

model *search_model(search *self) { return &self->model; }

void search_destroy(search *self)
{
    search_begin(self, &(search_config){0});
    model_free(&self->model);
    free(self);
}

bool search_walk(search *self, uint32_t index, step_report *report)
{
    if (setjmp(out_of_memory))
        return false;
    move made;
    memcpy(&made, &self->path.at[index], sizeof made);
    *report = (step_report){.kind = made.kind, .actor = made.actor, .which = made.which};
    model_apply(&self->model, self->cursor, made, &report->effect);
    node *actor = &self->model.reactions.nodes[made.actor];
    if (actor->config->role == ROLE_AUGMENTED && report->effect.taken.frame == NONE)
        report->effect.taken = (delivery){NONE, node_tick(actor, made.which)};
    return true;
}

delivery search_delivery(const search *self, const step_report *report, uint32_t index)
{
    return delivery_of(&self->model.reactions, &report->effect.reaction, index);
}

const frame_view *search_frame(const search *self, uint32_t frame) { return frame_get(&self->model.reactions.frames, frame); }

const char *search_rank_error(search *self, uint32_t actor)
{
    node *subject = &self->model.reactions.nodes[actor];
    snapshots_restore(&subject->memory, self->cursor[actor]);
    return subject->host->rank->error;
}
