/* Bit strings of more than 64 bits. They stay in network byte order, since most are only copied and hashed. */
#ifndef P4_WIDE_H
#define P4_WIDE_H

#include "p4_packet.h"

#define P4_LIMBWISE(bits, name, expression)                                     \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, p4_w##bits b)        \
    {                                                                           \
        for (int i = 0; i < bits / 64; i++)                                     \
            a.limb[i] = expression;                                             \
        return a;                                                               \
    }

/* Tries first as if no carry left its limb, which vectorizes, and is so whenever a word holds separate lanes. */
#define P4_CARRYING(bits, name, sign, carries, builtin)                         \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, p4_w##bits b)        \
    {                                                                           \
        p4_w##bits result;                                                      \
        uint64_t carried = 0, carry = 0, partial, total;                        \
        for (int i = 0; i < bits / 64; i++) {                                   \
            uint64_t x = swap64(a.limb[i]), y = swap64(b.limb[i]), z = x sign y; \
            carried |= carries;                                                 \
            result.limb[i] = swap64(z);                                         \
        }                                                                       \
        for (int i = bits / 64 - 1; __builtin_expect(carried >> 63, 0) && i >= 0; i--) { \
            uint64_t first = builtin(swap64(a.limb[i]), swap64(b.limb[i]), &partial); \
            carry = first | builtin(partial, carry, &total);                    \
            result.limb[i] = swap64(total);                                     \
        }                                                                       \
        return result;                                                          \
    }

/* The limb at `index`, counted from the most significant; 0 outside the value. */
P4_INLINE uint64_t p4_limb(const uint64_t *limbs, int64_t count, int64_t index)
{
    return index >= 0 && index < count ? swap64(limbs[index]) : 0;
}

/* Shifts left, or right if `by` is negative. */
static inline void p4_shift(uint64_t *to, const uint64_t *from, int64_t count, int64_t by)
{
    int64_t limbs = by >> 6;
    unsigned bits = by & 63;
    for (int64_t i = 0; i < count; i++)
        to[i] = swap64(p4_limb(from, count, i + limbs) << bits | p4_right(p4_limb(from, count, i + limbs + 1), 64 - bits));
}

#define P4_SHIFTING(bits, name, sign)                                           \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, uint64_t by)         \
    {                                                                           \
        p4_w##bits shifted;                                                     \
        p4_shift(shifted.limb, a.limb, bits / 64, sign(int64_t) smaller(by, bits)); \
        return shifted;                                                         \
    }

#define P4_DEFINE_WIDE(bits)                                                    \
    typedef struct { uint64_t limb[bits / 64]; } p4_w##bits;                    \
    P4_LIMBWISE(bits, and, a.limb[i] & b.limb[i])                               \
    P4_LIMBWISE(bits, or, a.limb[i] | b.limb[i])                                \
    P4_LIMBWISE(bits, xor, a.limb[i] ^ b.limb[i])                               \
    P4_LIMBWISE(bits, inverse, ~b.limb[i])                                      \
    P4_CARRYING(bits, add, +, (x & y) | ((x | y) & ~z), __builtin_add_overflow) \
    P4_CARRYING(bits, subtract, -, (~x & y) | ((~x | y) & z), __builtin_sub_overflow) \
    P4_SHIFTING(bits, left, +)                                                  \
    P4_SHIFTING(bits, right, -)                                                 \
    P4_INLINE p4_w##bits p4_w##bits##_not(p4_w##bits a) { return p4_w##bits##_inverse(a, a); } \
    P4_INLINE int p4_w##bits##_compare(p4_w##bits a, p4_w##bits b) { return memcmp(&a, &b, sizeof a); } \
    P4_INLINE uint64_t p4_w##bits##_low(p4_w##bits a) { return swap64(a.limb[bits / 64 - 1]); } \
    P4_INLINE p4_w##bits p4_w##bits##_from(uint64_t low) { return (p4_w##bits){.limb[bits / 64 - 1] = swap64(low)}; }

/* Each side is a wide value, or one limb. */
#define P4_JOIN(bits, high, low)                                                \
    ({                                                                          \
        const __auto_type first = (high);                                       \
        const __auto_type second = (low);                                       \
        p4_w##bits joined;                                                      \
        memcpy(joined.limb, &first, sizeof first);                              \
        memcpy(joined.limb + sizeof first / 8, &second, sizeof second);         \
        joined;                                                                 \
    })

/* Keeps the low bits, and extends with zeros. */
#define P4_RESIZE(to, from, value)                                              \
    ({                                                                          \
        const p4_w##from original = value;                                      \
        p4_w##to resized = {0};                                                 \
        size_t kept = smaller(to, from) / 64;                                   \
        memcpy(resized.limb + to / 64 - kept, original.limb + from / 64 - kept, 8 * kept); \
        resized;                                                                \
    })

#endif
