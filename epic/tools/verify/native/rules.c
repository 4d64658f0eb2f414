#include "rules.h"

#include "bytes.h"
#include "crc32.h"
#include "softrc_state.h"

#define TICKS_IN_PROBE 3
#define FRAMES_IN_PROBE 4096

enum { UNSENT, DELIVERED }; /* In `owed`; anything else is a digest. */

/* A frame of one of the node's connections. */
typedef struct sighting {
    uint32_t end;
    bool is_ack;
    int32_t step; /* For an ACK or a NAK, how many packets it covers. */
    uint32_t digest;
} sighting;

static bool sight(const node *self, uint32_t frame, bool incoming, sighting *seen)
{
    const frame_view *view = frame_get(self->frames, frame);
    roce_packet packet;
    if (view->port == WIRE_PROCESSOR_PORT || roce_read(view->bytes, view->length, &packet) != ROCE_GOOD)
        return false;
    for (uint32_t i = 0; i < self->config->end_count; i++) {
        const end_config *end = &self->config->ends[i];
        if (end->peer_address != (incoming ? packet.source : packet.destination) ||
            packet.qpn != (incoming ? end->qpn : end->peer_qpn))
            continue;
        bool is_ack = packet.opcode == ROCE_ACKNOWLEDGE;
        int32_t step = roce_psn_distance(packet.psn, self->config->first_psn) + (is_ack && packet.syndrome <= ROCE_ACK);
        *seen = (sighting){i, is_ack, step, epic_crc32(packet.immediate, packet.payload, packet.length) | 2};
        return true;
    }
    return false;
}

static void blame(node *self, flaw_kind kind, uint32_t end, int32_t step)
{
    uint32_t psn = (self->config->first_psn + (uint32_t)step) & ROCE_PSN_MASK;
    node_blame(self, (flaw){kind, self->config->ends[end].peer_address, psn});
}

static bool is_step(int32_t step) { return step >= 0 && step < MAX_STEPS; }

static void note_delivered(node *self, uint32_t end, int32_t first, int32_t count)
{
    for (int32_t step = first; !self->rc && step < first + count && is_step(step); step++)
        self->records[end].owed[step] = DELIVERED;
}

static void note_arrival(node *self, uint32_t frame, sighting seen)
{
    end_record *record = &self->records[seen.end];
    bool is_rc_peer = self->config->role != ROLE_TRANSLATED;
    if (seen.is_ack) {
        if (self->rc && seen.step > (int32_t)record->confirmed)
            record->confirmed = (uint32_t)seen.step;
        if (is_rc_peer)
            note_delivered(self, seen.end, 0, seen.step);
        return;
    }
    if (is_rc_peer && seen.step == (int32_t)record->arrived)
        record->arrived++;
    /* Result p shows that the parent has sum p, and contribution p that the child has result p - W. */
    if (self->config->ends[seen.end].to_parent)
        note_delivered(self, seen.end, seen.step, 1);
    else
        note_delivered(self, seen.end, 0, seen.step + 1 - (int32_t)self->config->window);
    if (is_step(seen.step) && !self->contributions[seen.end][seen.step])
        self->contributions[seen.end][seen.step] = frame + 1;
}

static void check_retirements(node *self)
{
    for (uint32_t end = 0; end < self->config->end_count; end++) {
        for (uint32_t i = 0; i < self->rc->queue_count; i++) {
            const softrc_queue *queue = &self->rc->queues[i];
            uint32_t retired = queue->requester.unacked_psn - self->config->first_psn;
            if (queue->spec.connection.qpn == self->config->ends[end].qpn && retired > self->records[end].confirmed)
                blame(self, FLAW_EARLY_RETIREMENT, end, (int32_t)retired - 1);
        }
    }
}

void rules_observe(node *self, uint32_t frame)
{
    sighting in = {0}, out;
    if (frame != NONE && sight(self, frame, true, &in))
        note_arrival(self, frame, in);
    for (size_t i = 0; i < self->sent.count; i++) {
        if (!sight(self, self->sent.at[i], false, &out))
            continue;
        end_record *record = &self->records[out.end];
        /* Below a translated switch, resending a contribution is the only way to ask for its result. So the ACK
         * of a contribution is safe only in answer to the child's ACK of that result. */
        int32_t reflected = in.is_ack && in.end == out.end ? in.step : 0;
        if (out.is_ack && out.step > (self->config->role == ROLE_TRANSLATED ? reflected : (int32_t)record->arrived))
            blame(self, FLAW_EARLY_ACK, out.end, out.step - 1);
        if (!out.is_ack && !self->rc && is_step(out.step) && record->owed[out.step] == UNSENT)
            record->owed[out.step] = out.digest;
    }
    if (self->rc)
        check_retirements(self);
}

/* As a peer that lost the packet would: by contributing again, or by keeping silent until the switch times out. */
static void ask_again(node *self, uint32_t end, int32_t step)
{
    if (self->config->role == ROLE_TRANSLATED) {
        /* Any child's contribution asks for the sum to the parent, and a switch has only one parent. */
        uint32_t child = self->config->ends[end].to_parent ? !end : end, contribution = self->contributions[child][step];
        if (contribution)
            node_receive(self, contribution - 1);
        return;
    }
    for (size_t ticks = 0, next = 0; ticks < TICKS_IN_PROBE; ticks++) {
        node_time_out(self, end);
        for (; next < smaller(self->sent.count, FRAMES_IN_PROBE); next++)
            if (frame_get(self->frames, self->sent.at[next])->port == WIRE_PROCESSOR_PORT)
                node_receive(self, self->sent.at[next]);
    }
}

static bool has_sent(const node *self, uint32_t end, int32_t step)
{
    sighting out;
    for (size_t i = 0; i < self->sent.count; i++)
        if (sight(self, self->sent.at[i], false, &out) && !out.is_ack && out.end == end && out.step == step)
            return out.digest == self->records[end].owed[step];
    return false;
}

void rules_probe_slots(node *self, uint32_t snapshot)
{
    for (uint32_t end = 0; !self->rc && end < self->config->end_count; end++) {
        self->sent.count = 0;
        for (int32_t step = 0; step < MAX_STEPS; step++) {
            if (self->records[end].owed[step] <= DELIVERED || has_sent(self, end, step))
                continue;
            snapshots_restore(&self->memory, snapshot);
            self->sent.count = 0;
            ask_again(self, end, step);
            if (!has_sent(self, end, step))
                blame(self, FLAW_LOST_SLOT, end, step);
        }
    }
}
