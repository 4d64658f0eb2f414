#include "stages.h"

#include "call.h"
#include "schedule.h"

#define DOUBLING_BYTES 32768

static bool is_hybrid(const epic_call *call) { return call->algorithm == EPIC_HYBRID_RING || call->algorithm == EPIC_HYBRID_DOUBLING; }

static bool applies(const epic_rule *rule, const epic_call *call)
{
    return rule->kind == call->kind && rule->type == call->type && rule->op == call->op && call->count <= rule->up_to &&
           (!rule->only_as_ring || call->tolerance == EPIC_TOLERANCE_RING) && (!rule->only_with_gather || call->gather_count) &&
           (!rule->collective || rule->collective == call->collective);
}

void stages_resolve(const epic_group *group, epic_call *call)
{
    bool on_hosts = call->algorithm == EPIC_AUTO_ON_HOSTS;
    if (!epic_is_known(call) || (call->algorithm != EPIC_AUTO && !on_hosts))
        return;
    for (uint32_t i = 0; i < group->rule_count; i++) {
        const epic_rule *rule = &group->rules[i];
        if (applies(rule, call) && !(on_hosts && epic_uses_switches(rule->algorithm))) {
            call->algorithm = rule->algorithm;
            call->lane_bits = rule->lane_bits;
            return;
        }
    }
    bool is_short = call->count << epic_size_log(call->type) <= DOUBLING_BYTES && !epic_transposes(call->kind);
    bool rounds_partials = call->tolerance == EPIC_TOLERANCE_RING && epic_adds_floats(call) && epic_size_log(call->type) < 2;
    call->algorithm = is_short ? EPIC_DOUBLING : EPIC_RING;
    call->lane_bits = rounds_partials ? WIRE_AS_RING : 0;
}

const char *stages_why_on_hosts(const epic_group *group, const epic_call *call)
{
    if (epic_transposes(call->kind))
        return "switches do not run alltoall";
    bool has_switches = false, has_other_sizes = false;
    for (uint32_t i = 0; i < group->rule_count && !has_other_sizes; i++) {
        const epic_rule *rule = &group->rules[i];
        if (!epic_uses_switches(rule->algorithm))
            continue;
        has_switches = true;
        has_other_sizes = rule->kind == call->kind && rule->type == call->type && rule->op == call->op && !rule->only_with_gather;
    }
    if (!has_other_sizes)
        return has_switches ? "the switches cannot run it, or would be slower" : "the group has no place in the switches";
    epic_call as_ring = *call;
    as_ring.tolerance = EPIC_TOLERANCE_RING;
    as_ring.algorithm = EPIC_AUTO;
    stages_resolve(group, &as_ring);
    return epic_uses_switches(as_ring.algorithm) ? "the switches are faster only with the tolerance ring" : "the hosts are faster at this size";
}

const char *stages_refusal(const epic_group *group, uint32_t rank, const epic_call *call)
{
    if (epic_transposes(call->kind) && epic_uses_switches(call->algorithm))
        return "alltoall runs only on the hosts";
    if (call->algorithm == EPIC_TREE && group->members[rank].tree_ranks != group->ranks)
        return "the group has no tree that spans it";
    if (is_hybrid(call) && (!group->leaders.size || !epic_can_be_hybrid(call->kind)))
        return "the group has no hybrid for this collective";
    return NULL;
}

static uint32_t hybrid_stages(const epic_member *member, uint32_t rank, const epic_task *whole, epic_stage *stages)
{
    epic_stage *next = stages;
    epic_task among_leaders = *whole, within = *whole;
    within.call.root = member->leader;
    if (member->tree_ranks) {
        within.call.kind = EPIC_REDUCE;
        within.call.op = whole->call.op == EPIC_AVG ? EPIC_SUM : whole->call.op;
        *next++ = (epic_stage){ON_TREE, whole->call.count ? within : *whole};
        among_leaders.input = whole->output;
    }
    if (member->leader == rank) {
        among_leaders.call.algorithm = whole->call.algorithm == EPIC_HYBRID_RING ? EPIC_RING : EPIC_DOUBLING;
        *next++ = (epic_stage){ON_LEADERS, among_leaders};
    }
    if (member->tree_ranks) {
        within.call.kind = EPIC_BROADCAST;
        within.call = epic_normalize(&within.call);
        within.input = whole->output;
        *next++ = (epic_stage){ON_TREE, within};
    }
    return (uint32_t)(next - stages);
}

uint32_t stages_of(const epic_group *group, uint32_t rank, const epic_task *whole, epic_stage stages[MAX_STAGES])
{
    const epic_call *call = &whole->call;
    if (is_hybrid(call))
        return hybrid_stages(&group->members[rank], rank, whole, stages);
    uint32_t count = 0;
    /* The head of a chain hears from nobody, so it would return even if the others had made another call. */
    if (call->algorithm == EPIC_RING && epic_has_root(call->kind) && call->count) {
        epic_call barrier = {.kind = EPIC_BARRIER, .algorithm = EPIC_DOUBLING};
        stages[count++] = (epic_stage){ON_EVERYONE, {.call = barrier, .check = whole->check}};
    }
    stages[count++] = (epic_stage){call->algorithm == EPIC_TREE ? ON_TREE : ON_EVERYONE, *whole};
    if (call->gather_count && !schedule_can_exchange(&group->members[rank], call)) {
        stages[0].task.call.gather_count = 0;
        epic_call gather = epic_gather_of(call);
        stages_resolve(group, &gather);
        stages[count++] = (epic_stage){ON_EVERYONE, {gather, call->gather_input, call->gather_output, whole->check}};
    }
    return count;
}
