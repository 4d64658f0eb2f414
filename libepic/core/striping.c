#include "striping.h"

#include "bytes.h"
#include "call.h"
#include "lanes.h"

#define BLOCK_ELEMENTS 1024

uint32_t striping_servers(const epic_group *group)
{
    uint32_t servers = 0;
    for (uint32_t rank = 0; rank < group->ranks; rank++)
        servers += group->servers[rank] == servers;
    return servers;
}

/* 0 if the servers are not numbered as they first appear. */
static uint32_t most_ranks_on_a_server(const epic_group *group)
{
    uint16_t counts[WIRE_MAX_RANKS] = {0};
    uint32_t most = 0, servers = striping_servers(group);
    for (uint32_t rank = 0; rank < group->ranks; rank++) {
        if (group->servers[rank] >= servers)
            return 0;
        most = (uint32_t)larger(most, ++counts[group->servers[rank]]);
    }
    return most;
}

const char *striping_group_fault(const epic_group *group, uint32_t rank)
{
    if (rank >= group->ranks || group->ranks > WIRE_MAX_RANKS)
        return "the group has no such rank";
    uint32_t servers = striping_servers(group), places = most_ranks_on_a_server(group);
    if (!places || places > WIRE_MAX_RANKS_PER_HOST)
        return "the group's servers are not numbered in the order of its ranks, or one has too many";
    if (!group->meeting || (group->stripe_count && !group->stripes) || (servers > 1) != (group->stripe_count > 0))
        return "the group lacks its stripes, or the name under which a server's ranks meet";
    for (const epic_stripe *stripe = group->stripes; stripe && stripe < group->stripes + group->stripe_count; stripe++) {
        if (!stripe->drivers || !stripe->share || stripe->share > WIRE_WHOLE_SHARE)
            return "the group has a bad stripe";
        for (uint32_t server = 0; server < servers; server++)
            if (stripe->drivers[server] >= group->ranks || group->servers[stripe->drivers[server]] != server)
                return "a stripe's driver is not on its server";
    }
    return NULL;
}

rank_list striping_ranks_on(const epic_group *group, uint32_t server)
{
    rank_list list = {0};
    for (uint32_t rank = 0; rank < group->ranks; rank++)
        if (group->servers[rank] == server)
            list.ranks[list.count++] = rank;
    return list;
}

uint32_t striping_place(const epic_group *group, uint32_t rank)
{
    uint32_t place = 0;
    for (uint32_t other = 0; other < rank; other++)
        place += group->servers[other] == group->servers[rank];
    return place;
}

/* Where a server's ranks are combined first, nothing may be rounded or divided that a ring would not have been. */
static epic_call carried_call(const striping *self)
{
    epic_call carried = self->call;
    carried.root = self->group->servers[carried.root];
    /* Calls that differ may be carried alike. */
    carried.tag = 1 + epic_call_check(&self->call) % MAX_TAG;
    if (self->places == 1 || !epic_reduces(carried.kind))
        return carried;
    bool rounds = epic_is_float(carried.type) && epic_size_log(carried.type) < 2 && (carried.op <= EPIC_AVG || carried.op == EPIC_PROD);
    bool is_even = self->servers * self->places == self->group->ranks;
    if (rounds && carried.op != EPIC_PROD && carried.tolerance == EPIC_TOLERANCE_RING && is_even)
        return carried;
    carried.type = rounds ? EPIC_FLOAT32 : carried.type;
    carried.op = carried.op == EPIC_AVG ? EPIC_SUM : carried.op;
    return carried;
}

static uint64_t sent_rows(const striping *self)
{
    epic_kind kind = self->call.kind;
    uint64_t from = epic_gathers(kind) || epic_transposes(kind) ? self->places : 1;
    return epic_scatters(kind) || epic_transposes(kind) ? from * self->servers * self->places : from;
}

static uint64_t received_rows(const striping *self)
{
    epic_kind kind = self->call.kind;
    uint64_t to = epic_scatters(kind) || epic_transposes(kind) ? self->places : 1;
    return epic_gathers(kind) || epic_transposes(kind) ? to * self->servers * self->places : to;
}

uint64_t striping_sent_bytes(const striping *self, uint64_t columns) { return sent_rows(self) * columns << epic_size_log(self->carried.type); }

uint64_t striping_received_bytes(const striping *self, uint64_t columns)
{
    return received_rows(self) * columns << epic_size_log(self->carried.type);
}

bool striping_is_direct(const striping *self)
{
    return self->group->stripe_count && self->places == 1 && sent_rows(self) == 1 && received_rows(self) == 1;
}

void striping_plan(striping *self, const epic_group *group, const epic_call *call)
{
    *self = (striping){.group = group, .call = *call, .servers = striping_servers(group), .places = most_ranks_on_a_server(group)};
    self->carried = carried_call(self);
    self->slices = group->stripe_count ? group->stripe_count : group->ranks;
    self->input_rows = epic_scatters(call->kind) || epic_transposes(call->kind) ? group->ranks : 1;
    self->columns = call->count / self->input_rows;
    /* A short float sum is more accurate than a long one, so it stays short even if its elements are widened. */
    bool stays_short = epic_adds_floats(call) && call->count << epic_size_log(call->type) <= WIRE_SHORT_CALL_BYTES;
    uint64_t column_bytes = larger(striping_sent_bytes(self, 1), striping_received_bytes(self, 1));
    if (striping_is_direct(self))
        self->round_columns = larger(1, self->columns);
    else if (stays_short && self->group->stripe_count)
        self->round_columns = larger(1, WIRE_SHORT_CALL_BYTES / column_bytes);
    else
        self->round_columns = STRIPING_ROUND_BYTES / column_bytes;
}

column_range striping_round(const striping *self, uint64_t first)
{
    return (column_range){first, smaller(self->round_columns, self->columns - first)};
}

/* Slices are whole packets where they can be, so a short call goes to the first stripe alone. */
static uint64_t slice_start(const striping *self, uint64_t columns, uint32_t slice)
{
    uint64_t before = 0, total = 0, grain = larger(1, WIRE_MAX_PAYLOAD / striping_sent_bytes(self, 1));
    for (uint32_t each = 0; each < self->slices; each++) {
        total += self->group->stripe_count ? self->group->stripes[each].share : 1;
        before = each < slice ? total : before;
    }
    uint64_t exact = columns / total * before + columns % total * before / total;
    return smaller(columns, (exact + grain - 1) / grain * grain);
}

column_range striping_slice(const striping *self, column_range round, uint32_t slice)
{
    uint64_t start = slice_start(self, round.count, slice);
    return (column_range){round.first + start, slice_start(self, round.count, slice + 1) - start};
}

uint32_t striping_driver(const epic_group *group, uint32_t slice, uint32_t server)
{
    return group->stripe_count ? group->stripes[slice].drivers[server] : slice;
}

epic_call striping_call(const striping *self, uint64_t columns)
{
    epic_call call = self->carried;
    call.count = sent_rows(self) * columns;
    return call;
}

/* Lanes in which no partial result is rounded to a narrow type. */
static lane_format wide_format(const epic_call *call, uint32_t terms)
{
    return lanes_format(&(epic_call){.kind = call->kind, .type = call->type, .op = call->op}, terms);
}

static void combine(const striping *self, const uint8_t *const *inputs, uint32_t terms, uint64_t offset, uint64_t count,
                    uint8_t *result)
{
    lane_format given = wide_format(&self->call, 1), carried = wide_format(&self->carried, terms);
    uint8_t total[8 * BLOCK_ELEMENTS], term[8 * BLOCK_ELEMENTS];
    for (uint64_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        size_t block = smaller(BLOCK_ELEMENTS, count - done), at = (offset + done) << epic_size_log(given.type);
        lanes_encode(&given, total, inputs[0] + at, block);
        for (uint32_t each = 1; each < terms; each++) {
            lanes_encode(&given, term, inputs[each] + at, block);
            lanes_fold(&given, total, term, block << given.lane_log);
        }
        lanes_decode(&carried, result + (done << epic_size_log(carried.type)), total, block);
    }
}

/* In an alltoall, each server's part has a row for each pair of a place that sends and a place that receives. */
static uint64_t pair_row(const striping *self, uint32_t server, uint32_t from, uint32_t to)
{
    return ((uint64_t)server * self->places + from) * self->places + to;
}

void striping_pack(const striping *self, uint32_t server, uint64_t columns, const uint8_t *const *inputs, uint64_t stride,
                   uint8_t *sent)
{
    const epic_call *call = &self->call;
    uint32_t own_ranks = striping_ranks_on(self->group, server).count;
    uint64_t row_bytes = columns << epic_size_log(self->carried.type);
    if (!columns)
        return;
    if (self->servers * self->places != self->group->ranks)
        memset(sent, 0, striping_sent_bytes(self, columns)); /* For the places that are empty. */
    if (epic_starts_at_root(call->kind)) {
        if (self->carried.root == server)
            memcpy(sent, inputs[striping_place(self->group, call->root)], row_bytes);
        return;
    }
    uint8_t seen[WIRE_MAX_RANKS]; /* Row r of an input is for rank r, which takes the next place on its server. */
    memset(seen, 0, self->servers);
    for (uint32_t row = 0; row < self->input_rows; row++) {
        uint32_t peer = self->group->servers[row], place = seen[peer]++, own_row = peer * self->places + place;
        if (epic_reduces(call->kind) && self->places > 1) {
            combine(self, inputs, own_ranks, row * stride, columns, sent + own_row * row_bytes);
            continue;
        }
        for (uint32_t from = 0; from < own_ranks; from++) {
            uint64_t to = epic_transposes(call->kind) ? pair_row(self, peer, from, place) : own_row + from;
            memcpy(sent + to * row_bytes, inputs[from] + (row * stride << epic_size_log(call->type)), row_bytes);
        }
    }
}

void striping_finish(const striping *self, uint64_t columns, uint8_t *received)
{
    if (self->carried.type == self->call.type && self->carried.op == self->call.op)
        return;
    lane_format carried = wide_format(&self->carried, 1), wanted = wide_format(&self->call, self->group->ranks);
    uint8_t lanes[8 * BLOCK_ELEMENTS];
    for (uint64_t done = 0, count = received_rows(self) * columns; done < count; done += BLOCK_ELEMENTS) {
        size_t block = smaller(BLOCK_ELEMENTS, count - done);
        lanes_encode(&carried, lanes, received + (done << epic_size_log(carried.type)), block);
        lanes_decode(&wanted, received + (done << epic_size_log(wanted.type)), lanes, block);
    }
}

void striping_unpack(const striping *self, uint32_t rank, column_range slice, const uint8_t *received, uint8_t *output)
{
    epic_kind kind = self->call.kind;
    if (!slice.count || (epic_ends_at_root(kind) && rank != self->call.root))
        return;
    unsigned size_log = epic_size_log(self->call.type);
    uint64_t row_bytes = slice.count << size_log;
    uint32_t own_place = striping_place(self->group, rank);
    uint32_t rows = epic_gathers(kind) || epic_transposes(kind) ? self->group->ranks : 1;
    uint8_t seen[WIRE_MAX_RANKS];
    memset(seen, 0, self->servers);
    for (uint32_t row = 0; row < rows; row++) {
        uint32_t peer = self->group->servers[row], place = seen[peer]++;
        uint64_t from = epic_scatters(kind) ? own_place : peer * self->places + place;
        if (epic_transposes(kind))
            from = pair_row(self, peer, place, own_place);
        memcpy(output + ((row * self->columns + slice.first) << size_log), received + from * row_bytes, row_bytes);
    }
}
