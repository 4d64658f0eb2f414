/* What against_spin.py sets and calls in SPIN's verifier. */
#include "model.h"

extern model *spin_model;
extern uint32_t spin_reduces, spin_budget[FAULT_KINDS];
int pan_main(int count, char *words[]);
