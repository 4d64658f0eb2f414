/* The fuzzer's input, read from the front. Past its end it gives zeros. */
#ifndef FUZZ_SCRIPT_H
#define FUZZ_SCRIPT_H

#include "scene.h"

typedef struct script {
    const uint8_t *next, *end;
} script;

static inline uint8_t script_byte(script *self) { return self->next < self->end ? *self->next++ : 0; }

static inline uint32_t script_word(script *self)
{
    uint32_t low = script_byte(self);
    return low | (uint32_t)script_byte(self) << 8;
}

/* From now on, the rest of the input says what the scene's links do to frames. */
void tamper_start(const scene *scene, script edits);

#endif
