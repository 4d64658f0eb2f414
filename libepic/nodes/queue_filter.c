#define _GNU_SOURCE
#include "queue_filter.h"

#include <linux/filter.h>
#include <sys/socket.h>

#include "roce.h"

#define RANGE_INSTRUCTIONS 3

typedef struct program {
    struct sock_filter code[BPF_MAXINSNS];
    uint32_t length;
} program;

/* A tree's edges mostly have consecutive numbers, so one range grows to hold them. Returns false if there is no room. */
static bool accept_queue(program *self, uint32_t qpn, bool is_first)
{
    if (!is_first && self->code[self->length - 2].k + 1 == qpn) {
        self->code[self->length - 2].k = qpn;
        return true;
    }
    if (self->length + RANGE_INSTRUCTIONS >= BPF_MAXINSNS)
        return false;
    self->code[self->length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, qpn, 0, 2);
    self->code[self->length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, qpn, 1, 0);
    self->code[self->length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, UINT32_MAX);
    return true;
}

static bool write_program(program *self, const epic_processor *first)
{
    self->length = 0;
    self->code[self->length++] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ROCE_QPN_OFFSET);
    self->code[self->length++] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ROCE_PSN_MASK);
    for (const epic_processor *processor = first; processor; processor = processor->next) {
        for (uint32_t i = 0; i < processor->engine_count; i++) {
            const engine_config *config = processor->engines[i]->config;
            for (uint32_t edge = 0; edge < engine_edge_count(config); edge++)
                if (!accept_queue(self, config->edges[edge].connection.qpn, !edge))
                    return false;
        }
    }
    self->code[self->length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
    return true;
}

void queue_filter_attach(int socket, const epic_processor *first)
{
    program wanted;
    bool fits = write_program(&wanted, first);
    struct sock_fprog filter = {(unsigned short)wanted.length, wanted.code};
    if (!fits || setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter))
        setsockopt(socket, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int));
}
