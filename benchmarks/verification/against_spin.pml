/* The checker's model, with SPIN as the explorer. It gets the same compact states and cached reactions. */
c_decl {
    \#include "model.h"
    \#undef NONE
    model *spin_model;
    uint32_t spin_reduces, spin_budget[FAULT_KINDS], spin_state[MAX_STATE_WORDS];
    static move spin_moves[2 * MAX_MOVES];

    static uint32_t spin_list(const unsigned char *spent)
    {
        uint32_t actors = spin_reduces ? model_sufficient_actors(spin_model, spin_state) : UINT32_MAX, faults = 0;
        uint32_t count = model_moves(spin_model, spin_state, actors, 0, spin_moves);
        for (int kind = 0; kind < FAULT_KINDS; kind++)
            faults |= (spent[kind] < spin_budget[kind]) << kind;
        return count + (faults ? model_moves(spin_model, spin_state, actors, faults, spin_moves + count) : 0);
    }
}
c_track "spin_state" "STATE_BYTES"

byte spent[4], count, chosen, flaw;

active proctype network()
{
    do
    :: atomic {
        c_code { now.count = spin_list(now.spent); };
        if
        :: count == 0 -> break
        :: else
        fi;
        do
        :: chosen + 1 < count -> chosen++
        :: break
        od;
        c_code {
            effect done;
            spin_list(now.spent);
            move made = spin_moves[now.chosen];
            if (model_apply(spin_model, spin_state, made, &done) && made.kind >= FIRST_FAULT)
                now.spent[made.kind - FIRST_FAULT]++;
            now.flaw = done.reaction.flaw.kind;
            now.count = now.chosen = 0;
        };
        assert(flaw == 0)
    }
    od
}
