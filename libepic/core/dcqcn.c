#include "dcqcn.h"

#include "bytes.h"
#include "roce.h"

#define PERIOD_BYTES (512u << 10) /* 42 us at 100 Gbps. Slower links keep the same dynamics. */
#define GAIN (1.0 / 16)
#define RECOVERY_PERIODS 2
#define HYPER_PERIODS 16
#define ADDITIVE_STEP 0.03
#define HYPER_STEP 0.1
#define LOWEST_RATE 0.005
#define FULL_RATE 0.999
#define PERIODS_REMEMBERED 128
#define BURSTS_PER_PERIOD 8 /* A sender that wakes late may catch up by one. */

uint64_t dcqcn_period_ns(uint64_t link_rate) { return larger(1, PERIOD_BYTES * 8000000000u / link_rate); }

/* First back toward the rate before the cut, then beyond it in small steps, and at last in large ones. */
static void pass_calm_period(dcqcn *self)
{
    self->alpha *= 1 - GAIN;
    if (++self->calm_periods > RECOVERY_PERIODS)
        self->target += self->calm_periods > HYPER_PERIODS ? HYPER_STEP : ADDITIVE_STEP;
    self->target = self->target < 1 ? self->target : 1;
    self->rate = (self->rate + self->target) / 2;
    self->rate = self->rate < FULL_RATE ? self->rate : 1;
}

static void catch_up(dcqcn *self, uint64_t period, uint64_t now)
{
    for (; self->rate > 0 && self->next_period <= now; self->next_period += period) {
        if (self->calm_periods == PERIODS_REMEMBERED) {
            memset(self, 0, sizeof *self);
            return;
        }
        pass_calm_period(self);
    }
}

bool dcqcn_on_congestion(dcqcn *self, dcqcn_temper temper, uint64_t link_rate, uint64_t now)
{
    uint64_t period = dcqcn_period_ns(link_rate);
    catch_up(self, period, now);
    if (self->rate == 0) {
        self->rate = 1;
        self->alpha = temper.first_alpha;
    } else if (now - self->last_cut < period - period / 8) { /* Notifications a period apart arrive with some jitter. */
        return false;
    }
    self->target = self->rate;
    self->rate *= 1 - temper.depth * self->alpha / 2;
    self->rate = self->rate > LOWEST_RATE ? self->rate : LOWEST_RATE;
    self->alpha += GAIN * (1 - self->alpha);
    self->calm_periods = 0;
    self->last_cut = now;
    self->next_period = now + period + period / 4;
    return true;
}

void dcqcn_on_send(dcqcn *self, uint64_t link_rate, uint32_t payload, uint64_t now)
{
    if (self->rate == 0)
        return;
    uint64_t period = dcqcn_period_ns(link_rate), earliest = now - smaller(now, period / BURSTS_PER_PERIOD);
    catch_up(self, period, now);
    if (dcqcn_is_limiting(self))
        self->next_send = larger(self->next_send, earliest) + (uint64_t)(roce_wire_ns(payload, link_rate) / self->rate);
}
