#include "model.h"

#include "bytes.h"

#define QUEUE(self, channel) ((self)->config->actor_count + (channel))
#define ASIDE(self) ((self)->width - 2)
#define OCCUPIED(self) ((self)->width - 1)

void model_init(model *self, const network_config *config, result_judge *judge)
{
    self->config = config;
    self->width = config->actor_count + config->channel_count + 2;
    for (uint32_t i = 0; i < config->actor_count; i++)
        self->ranks |= (uint32_t)(config->nodes[i].role == ROLE_HOST) << i;
    store_add(&self->lists, NULL, 0);
    reactions_init(&self->reactions, config, judge);
}

void model_free(model *self)
{
    reactions_free(&self->reactions);
    store_free(&self->lists);
}

static uint32_t about_to_call(const model *self, const uint32_t *state) { return self->ranks & ~state[OCCUPIED(self)]; }

/* Moves of different actors commute, unless one sends what the other takes. So take an actor that has to move sooner
 * or later, and add whoever could fill an empty channel into the set. Whatever the others do first, the first move
 * within the set is possible already, and can be made first. See docs/design/verification.md. */
uint32_t model_sufficient_actors(const model *self, const uint32_t *state)
{
    uint32_t count = self->config->actor_count, waits_for[MAX_ACTORS], duties[MAX_ACTORS];
    for (uint32_t actor = 0; actor < count; actor++) {
        waits_for[actor] = 0;
        duties[actor] = about_to_call(self, state) >> actor & 1;
    }
    for (uint32_t i = 0; i < self->config->channel_count; i++) {
        channel_config channel = self->config->channels[i];
        if (state[QUEUE(self, i)])
            duties[channel.to]++;
        else
            waits_for[channel.to] |= 1u << channel.from;
    }
    uint32_t best = UINT32_MAX, least = UINT32_MAX;
    for (uint32_t actor = 0; actor < count; actor++) {
        uint32_t set = 0, cost = 0;
        for (uint32_t open = (uint32_t)(duties[actor] > 0) << actor; open; open &= ~set) {
            int member = __builtin_ctz(open);
            set |= 1u << member;
            cost += 1 + MAX_ACTORS * duties[member];
            open |= waits_for[member];
        }
        if (set && cost < least) {
            best = set;
            least = cost;
        }
    }
    return best;
}

static bool is_allowed(uint32_t faults, move_kind kind) { return faults >> (kind - FIRST_FAULT) & 1; }

uint32_t model_moves(const model *self, const uint32_t *state, uint32_t actors, uint32_t faults, move moves[MAX_MOVES])
{
    const network_config *config = self->config;
    uint32_t count = 0;
    bool is_idle = !about_to_call(self, state);
    for (uint32_t calling = faults ? 0 : actors & about_to_call(self, state); calling; calling &= calling - 1)
        moves[count++] = (move){MOVE_CALL, (uint8_t)__builtin_ctz(calling), 0};
    for (uint16_t i = 0; i < config->channel_count; i++) {
        channel_config channel = config->channels[i];
        is_idle &= !state[QUEUE(self, i)];
        if (!state[QUEUE(self, i)] || !(actors >> channel.to & 1))
            continue;
        if (!faults)
            moves[count++] = (move){MOVE_DELIVER, (uint8_t)channel.to, i};
        /* A channel from a switch to itself is its packet generator's, which has no faults. */
        for (uint8_t kind = MOVE_LOSE; kind <= MOVE_DELAY && channel.from != channel.to; kind++)
            if (is_allowed(faults, kind))
                moves[count++] = (move){kind, (uint8_t)channel.to, i};
    }
    word_span aside = store_get(&self->lists, faults ? 0 : state[ASIDE(self)]);
    for (uint16_t i = 0; i < aside.count; i++) {
        uint32_t receiver = config->channels[aside.at[i] % MAX_CHANNELS].to;
        if (actors >> receiver & 1)
            moves[count++] = (move){MOVE_RELEASE, (uint8_t)receiver, i};
    }
    if (faults ? is_allowed(faults, MOVE_EARLY_TIMEOUT) : is_idle)
        for (uint8_t actor = 0; actor < config->actor_count; actor++)
            if (actors >> actor & 1 && config->nodes[actor].role != ROLE_TRANSLATED)
                for (uint16_t end = 0; end < config->nodes[actor].end_count; end++)
                    moves[count++] = (move){faults ? MOVE_EARLY_TIMEOUT : MOVE_TIMEOUT, actor, end};
    return count;
}

static uint32_t remove_at(model *self, uint32_t *list, uint32_t place)
{
    uint32_t words[MAX_IN_FLIGHT];
    word_span old = store_get(&self->lists, *list);
    uint32_t removed = old.at[place];
    for (uint32_t i = 0; i + 1 < old.count; i++)
        words[i] = old.at[i + (i >= place)];
    *list = old.count == 1 ? 0 : store_add(&self->lists, words, old.count - 1);
    return removed;
}

static void insert(model *self, uint32_t *list, uint32_t word, bool sorted, effect *done)
{
    uint32_t words[MAX_IN_FLIGHT];
    word_span old = store_get(&self->lists, *list);
    if (old.count == MAX_IN_FLIGHT) {
        done->reaction.flaw = (flaw){.kind = LIMIT_FRAMES};
        return;
    }
    uint32_t place = old.count;
    memcpy(words, old.at, old.count * sizeof *words);
    for (; sorted && place && words[place - 1] > word; place--)
        words[place] = words[place - 1];
    words[place] = word;
    *list = store_add(&self->lists, words, old.count + 1);
}

static reaction reaction_to(model *self, uint32_t snapshot, move chosen, uint32_t frame)
{
    if (chosen.kind == MOVE_CALL)
        return react(&self->reactions, chosen.actor, snapshot, INPUT_CALL, 0);
    if (frame != NONE)
        return react(&self->reactions, chosen.actor, snapshot, INPUT_FRAME, frame);
    /* An augmented switch times out at the second tick, and one fault should be enough for that. */
    bool twice = chosen.kind == MOVE_EARLY_TIMEOUT && self->config->nodes[chosen.actor].role == ROLE_AUGMENTED;
    return react(&self->reactions, chosen.actor, snapshot, twice ? INPUT_TWO_TIMEOUTS : INPUT_TIMEOUT, chosen.which);
}

bool model_apply(model *self, uint32_t *state, move chosen, effect *done)
{
    *done = (effect){.taken.frame = NONE};
    if (chosen.kind == MOVE_RELEASE) {
        uint32_t packed = remove_at(self, &state[ASIDE(self)], chosen.which);
        done->taken = (delivery){packed % MAX_CHANNELS, packed / MAX_CHANNELS};
    } else if (chosen.kind == MOVE_DELIVER || (chosen.kind >= MOVE_LOSE && chosen.kind <= MOVE_DELAY)) {
        done->taken = (delivery){chosen.which, remove_at(self, &state[QUEUE(self, chosen.which)], 0)};
    }
    if (chosen.kind != MOVE_LOSE && chosen.kind != MOVE_DELAY) {
        reaction *result = &done->reaction;
        *result = reaction_to(self, state[chosen.actor], chosen, done->taken.frame);
        if (done->taken.frame == NONE && result->snapshot == state[chosen.actor] && !result->delivery_count && !result->flaw.kind)
            return false;
        state[chosen.actor] = result->snapshot;
        bool is_free = result->calls_started == result->calls_returned &&
                       result->calls_started < self->config->nodes[chosen.actor].call_count;
        state[OCCUPIED(self)] = (state[OCCUPIED(self)] & ~(1u << chosen.actor)) | (self->ranks & (uint32_t)!is_free << chosen.actor);
        for (uint32_t i = 0; i < result->delivery_count; i++) {
            delivery sent = delivery_of(&self->reactions, result, i);
            insert(self, &state[QUEUE(self, sent.channel)], sent.frame, false, done);
        }
    }
    if (chosen.kind == MOVE_DUPLICATE || chosen.kind == MOVE_DELAY)
        insert(self, &state[ASIDE(self)], done->taken.frame * MAX_CHANNELS + done->taken.channel, true, done);
    return true;
}

bool model_has_returned(model *self, const uint32_t *state)
{
    for (uint32_t ranks = self->ranks; ranks; ranks &= ranks - 1) {
        node *host = &self->reactions.nodes[__builtin_ctz(ranks)];
        snapshots_restore(&host->memory, state[__builtin_ctz(ranks)]);
        if (host->calls.returned < host->config->call_count)
            return false;
    }
    return true;
}
