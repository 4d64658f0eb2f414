#include "probe.h"

#include <stdatomic.h>

#include "bytes.h"
#include "call.h"
#include "crc32.h"
#include "stall.h"

#define TREE_LINK RING_MAX_LINKS
#define HISTORY_WAYS 4

_Static_assert(sizeof(probe_record) == 96 && sizeof(probe_header) == 576, "a new layout needs a new PROBE_VERSION");

static void publish(void) { atomic_thread_fence(memory_order_release); }

size_t probe_page_size(const epic_group *group) { return sizeof(probe_page) + group->ranks * sizeof(uint32_t); }

void probe_start(epic_probe *probe, probe_page *page, const epic_rank *rank, const epic_counters *counters)
{
    const epic_group *group = rank->group;
    probe->page = page;
    probe->rank = rank;
    probe->counters = counters;
    for (uint32_t each = 0; each < group->ranks; each++)
        page->addresses[each] = group->members[each].address;
    page->header = (probe_header){
        .version = PROBE_VERSION, .capacity = PROBE_CAPACITY, .rank = rank->rank, .ranks = group->ranks,
        .address = page->addresses[rank->rank], .side_qpn = group->side_qpn, .first_psn = group->first_psn,
        .members_crc = epic_crc32(0, (const uint8_t *)page->addresses, group->ranks * sizeof(uint32_t)),
        .job_rank = PROBE_UNKNOWN};
    memcpy(page->header.magic, PROBE_MAGIC, sizeof page->header.magic);
}

static uint64_t messages_arrived(const epic_rank *rank)
{
    uint64_t total = rank->tree.channel.arrived;
    for (uint32_t link = 0; link < rank->everyone.link_count; link++)
        total += rank->everyone.links[link].channel.arrived;
    for (uint32_t link = 0; link < rank->leaders.link_count; link++)
        total += rank->leaders.links[link].channel.arrived;
    return total;
}

static void start_marks(probe_marks *marks, uint64_t count, uint64_t now)
{
    for (unsigned each = 0; each < PROBE_BURST; each++) {
        marks->counts[each] = count;
        marks->times[each] = now;
    }
}

static void time_burst(probe_marks *marks, uint64_t count, uint64_t now, uint32_t *shortest_ns)
{
    if (count <= marks->counts[0])
        return;
    for (unsigned each = 0; each < PROBE_BURST; each++) {
        uint64_t packets = count - marks->counts[each];
        if (packets >= PROBE_BURST) {
            uint32_t took = (uint32_t)smaller(larger((now - marks->times[each]) * PROBE_BURST / packets, 1), UINT32_MAX);
            if (!*shortest_ns || took < *shortest_ns)
                *shortest_ns = took;
            break;
        }
    }
    memmove(marks->counts + 1, marks->counts, sizeof marks->counts - sizeof *marks->counts);
    memmove(marks->times + 1, marks->times, sizeof marks->times - sizeof *marks->times);
    marks->counts[0] = count;
    marks->times[0] = now;
}

static void enter(epic_probe *probe, uint64_t now)
{
    const side_position *own = &probe->rank->side.own;
    const epic_call *call = &own->call;
    probe_record *record = probe->open = &probe->page->records[own->calls_started % PROBE_CAPACITY];
    record->number_again = (uint32_t)own->calls_started;
    publish();
    *record = (probe_record){
        .number = record->number, .finished = EPIC_NEVER, .entered = now, .count = call->count, .kind = call->kind,
        .type = call->type, .op = call->op, .algorithm = call->algorithm, .root = call->root,
        .lane_bits = call->lane_bits, .slowest_peer = PROBE_UNKNOWN, .number_again = record->number_again};
    publish();
    record->number = probe->page->header.calls_started = own->calls_started;
    probe->at_entry = *probe->counters;
    start_marks(&probe->sent, probe->counters->packets_sent, now);
    start_marks(&probe->arrived, messages_arrived(probe->rank), now);
    probe->outstanding = probe->is_holding = 0;
    memset(probe->unacknowledged_ns, 0, sizeof probe->unacknowledged_ns);
}

static uint32_t peer_on(const ring_rank *self, unsigned link)
{
    uint32_t distance = 1u << link / 2, size = self->ring->size;
    return self->ring->seats[(self->position + (link % 2 ? size - distance : distance)) % size].rank;
}

/* Charges the time since the last look to the connections that were waiting then, and notes which are now. */
static void time_connections(epic_probe *probe, uint64_t elapsed)
{
    const epic_rank *rank = probe->rank;
    probe_record *record = probe->open;
    record->holding_ns += probe->is_holding ? elapsed : 0;
    for (uint32_t left = probe->outstanding; left; left &= left - 1) {
        unsigned link = (unsigned)__builtin_ctz(left);
        if ((probe->unacknowledged_ns[link] += elapsed) > record->unacknowledged_ns) {
            record->unacknowledged_ns = probe->unacknowledged_ns[link];
            record->slowest_peer = link == TREE_LINK ? PROBE_UNKNOWN : peer_on(probe->ring, link);
        }
    }
    epic_algorithm algorithm = rank->whole.call.algorithm;
    probe->ring = epic_uses_switches(algorithm) ? &rank->leaders : &rank->everyone;
    probe->outstanding = (uint32_t)(rank->tree.channel.sent != rank->tree.channel.acknowledged && !rank->tree.is_cut_off) << TREE_LINK;
    probe->is_holding = false;
    for (uint32_t link = 0; link < probe->ring->link_count; link++) {
        const epic_channel *channel = &probe->ring->links[link].channel;
        probe->outstanding |= (uint32_t)(channel->sent != channel->acknowledged) << link;
        probe->is_holding |= channel->arrived - channel->released > channel->receive_depth / 2;
    }
}

/* When all its places are taken, a signature displaces the first. */
static probe_history *history_of(epic_probe *probe, const epic_call *call)
{
    uint32_t first = (uint32_t)((epic_call_check(call) ^ call->count << 20) * 0x9E3779B97F4A7C15u >> 40);
    probe_history *history;
    for (uint32_t way = 0; way <= HISTORY_WAYS; way++) {
        history = &probe->histories[(first + way % HISTORY_WAYS) % PROBE_SIGNATURES];
        if (!history->latest_ns[0])
            break;
        if (epic_same_call(&history->call, call))
            return history;
    }
    *history = (probe_history){.call = *call};
    return history;
}

static void finish(epic_probe *probe, uint64_t now)
{
    probe_record *record = probe->open;
    probe_history *history = history_of(probe, &probe->rank->whole.call);
    uint64_t took = larger(now - record->entered, 1), a = history->latest_ns[0], b = history->latest_ns[1];
    uint64_t median = larger(smaller(a, b), smaller(larger(a, b), took));
    /* The calls of an uneven alltoall look alike whatever their sizes, so they have no usual time. */
    if (b && !probe->rank->whole.call.input_counts && (!history->usual_ns || median < history->usual_ns))
        history->usual_ns = median;
    history->latest_ns[1] = a;
    history->latest_ns[0] = took;
    record->usual_ns = history->usual_ns;
    publish();
    record->finished = now;
    probe->page->header.calls_finished = record->number;
}

/* The answers to a round of questions have all come by the time that the next is asked. */
static void call_the_roll(epic_probe *probe)
{
    const epic_rank *rank = probe->rank;
    probe_header *header = &probe->page->header;
    bool has_asked = rank->side.round > rank->stall_round;
    if (has_asked && (probe->polled_round != rank->side.round || rank->failure)) {
        probe->polled_round = rank->side.round;
        header->silent = side_call_roll(&rank->side, stall_first_round(rank), SIDE_SILENT);
        header->behind = side_call_roll(&rank->side, stall_first_round(rank), SIDE_BEHIND);
        publish();
    }
    header->has_asked = has_asked;
}

void probe_observe(epic_probe *probe, uint64_t now)
{
    if (!probe)
        return;
    const epic_rank *rank = probe->rank;
    const epic_counters *counters = probe->counters;
    probe_header *header = &probe->page->header;
    if (header->calls_started != rank->side.own.calls_started)
        enter(probe, now);
    if (probe->open) {
        time_connections(probe, now - header->now);
        time_burst(&probe->sent, counters->packets_sent, now, &probe->open->send_burst_ns);
        time_burst(&probe->arrived, messages_arrived(rank), now, &probe->open->receive_burst_ns);
        probe->open->sent = (uint32_t)(counters->packets_sent - probe->at_entry.packets_sent);
        probe->open->received = (uint32_t)(counters->packets_received - probe->at_entry.packets_received);
        probe->open->retransmissions = (uint32_t)(counters->retransmissions - probe->at_entry.retransmissions);
        header->last_progress = rank->last_progress;
        call_the_roll(probe);
        if (!rank->side.own.busy)
            finish(probe, now);
        probe->open = rank->busy ? probe->open : NULL;
    }
    /* A failed rank's clock stands still, so that it says how long the rank waited. */
    header->now = header->failure ? header->now : now;
    if (rank->failure && !header->failure) {
        memcpy(header->error, rank->error, smaller(sizeof header->error, sizeof rank->error) - 1);
        publish();
        header->failure = rank->failure;
    }
    header->flags |= rank->side.cut.is_made ? PROBE_LEFT_SWITCHES : 0;
    header->session = rank->side.session;
    header->packets_sent = counters->packets_sent;
    header->packets_received = counters->packets_received;
}
