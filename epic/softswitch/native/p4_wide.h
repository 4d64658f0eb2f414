/* Bit strings of more than 64 bits. They stay in network byte order, since most are only copied and hashed.
 *
 * A value is a few chunks: vectors where its width allows, else limbs of 64 bits. With the loops over them unrolled,
 * a whole expression stays in registers. */
#ifndef P4_WIDE_H
#define P4_WIDE_H

#include "p4_packet.h"

#if defined(__AVX512BW__)
#define P4_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define P4_VECTOR_BYTES 32
#else
#define P4_VECTOR_BYTES 16
#endif

typedef uint64_t p4_limb;
typedef uint64_t p4_vector __attribute__((vector_size(P4_VECTOR_BYTES)));

#define P4_EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; i < count; i++)

P4_INLINE p4_limb p4_limb_swap(p4_limb chunk) { return swap64(chunk); }
P4_INLINE bool p4_limb_has_top_bit(p4_limb chunk) { return chunk >> 63; }

#ifdef __AVX2__
#include <immintrin.h>

#define P4_REVERSAL _mm_set_epi64x(0x08090A0B0C0D0E0F, 0x0001020304050607)
#endif

P4_INLINE p4_vector p4_vector_swap(p4_vector chunk)
{
#if P4_VECTOR_BYTES == 64
    return (p4_vector)_mm512_shuffle_epi8((__m512i)chunk, _mm512_broadcast_i32x4(P4_REVERSAL));
#elif P4_VECTOR_BYTES == 32
    return (p4_vector)_mm256_shuffle_epi8((__m256i)chunk, _mm256_broadcastsi128_si256(P4_REVERSAL));
#else
    return (p4_vector){swap64(chunk[0]), swap64(chunk[1])};
#endif
}

P4_INLINE bool p4_vector_has_top_bit(p4_vector chunk)
{
#if P4_VECTOR_BYTES == 64
    return _mm512_cmplt_epi64_mask((__m512i)chunk, _mm512_setzero_si512());
#elif P4_VECTOR_BYTES == 32
    return _mm256_movemask_pd((__m256d)chunk);
#else
    return (chunk[0] | chunk[1]) >> 63;
#endif
}

/* Adds to `a`, or subtracts from it. */
static __attribute__((noinline, cold)) void p4_ripple(uint64_t *a, const uint64_t *b, size_t count, bool subtracts)
{
    for (uint64_t carry = subtracts, partial, total; count--; a[count] = swap64(total)) {
        bool first = __builtin_add_overflow(swap64(a[count]), swap64(subtracts ? ~b[count] : b[count]), &partial);
        carry = first | __builtin_add_overflow(partial, carry, &total);
    }
}

/* The limb at `index`, counted from the most significant; 0 outside the value. */
P4_INLINE uint64_t p4_limb_at(const uint64_t *limbs, int64_t count, int64_t index)
{
    return index >= 0 && index < count ? swap64(limbs[index]) : 0;
}

/* Shifts left, or right if `by` is negative. */
static inline void p4_shift(uint64_t *to, const uint64_t *from, int64_t count, int64_t by)
{
    int64_t limbs = by >> 6;
    unsigned bits = by & 63;
    for (int64_t i = 0; i < count; i++)
        to[i] = swap64(p4_limb_at(from, count, i + limbs) << bits | p4_right(p4_limb_at(from, count, i + limbs + 1), 64 - bits));
}

#define P4_BITWISE(bits, name, expression)                                      \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, p4_w##bits b)        \
    {                                                                           \
        P4_EACH(i, p4_w##bits##_chunks)                                         \
            a.chunk[i] = expression;                                            \
        return a;                                                               \
    }

/* Tries first as if no carry left its limb, which is so whenever a word holds separate lanes. */
#define P4_CARRYING(bits, unit, name, sign, carries, subtracts)                 \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, p4_w##bits b)        \
    {                                                                           \
        p4_w##bits result;                                                      \
        unit carried = {0};                                                     \
        P4_EACH(i, p4_w##bits##_chunks) {                                       \
            unit x = unit##_swap(a.chunk[i]), y = unit##_swap(b.chunk[i]), z = x sign y; \
            carried |= carries;                                                 \
            result.chunk[i] = unit##_swap(z);                                   \
        }                                                                       \
        if (__builtin_expect(unit##_has_top_bit(carried), 0)) {                 \
            p4_w##bits##_limbs total = {.whole = a}, other = {.whole = b};      \
            p4_ripple(total.limb, other.limb, bits / 64, subtracts);            \
            result = total.whole;                                               \
        }                                                                       \
        return result;                                                          \
    }

#define P4_SHIFTING(bits, name, sign)                                           \
    P4_INLINE p4_w##bits p4_w##bits##_##name(p4_w##bits a, uint64_t by)         \
    {                                                                           \
        p4_w##bits##_limbs shifted, original = {.whole = a};                    \
        p4_shift(shifted.limb, original.limb, bits / 64, sign(int64_t) smaller(by, bits)); \
        return shifted.whole;                                                   \
    }

#define P4_DEFINE_WIDE(bits, unit)                                              \
    enum { p4_w##bits##_chunks = bits / 8 / sizeof(unit) };                     \
    typedef struct { unit chunk[p4_w##bits##_chunks]; } p4_w##bits;             \
    typedef union { uint64_t limb[bits / 64]; p4_w##bits whole; } p4_w##bits##_limbs; \
    P4_BITWISE(bits, and, a.chunk[i] & b.chunk[i])                              \
    P4_BITWISE(bits, or, a.chunk[i] | b.chunk[i])                               \
    P4_BITWISE(bits, xor, a.chunk[i] ^ b.chunk[i])                              \
    P4_BITWISE(bits, inverse, ~b.chunk[i])                                      \
    P4_CARRYING(bits, unit, add, +, (x & y) | ((x | y) & ~z), false)            \
    P4_CARRYING(bits, unit, subtract, -, (~x & y) | ((~x | y) & z), true)       \
    P4_SHIFTING(bits, left, +)                                                  \
    P4_SHIFTING(bits, right, -)                                                 \
    P4_INLINE p4_w##bits p4_w##bits##_not(p4_w##bits a) { return p4_w##bits##_inverse(a, a); } \
    P4_INLINE int p4_w##bits##_compare(p4_w##bits a, p4_w##bits b) { return memcmp(&a, &b, sizeof a); } \
    P4_INLINE uint64_t p4_w##bits##_low(p4_w##bits a) { return swap64((p4_w##bits##_limbs){.whole = a}.limb[bits / 64 - 1]); } \
    P4_INLINE p4_w##bits p4_w##bits##_from(uint64_t low) { return (p4_w##bits##_limbs){.limb[bits / 64 - 1] = swap64(low)}.whole; }

/* Each side is a wide value, or one limb. */
#define P4_JOIN(bits, high, low)                                                \
    ({                                                                          \
        const __auto_type first = (high);                                       \
        const __auto_type second = (low);                                       \
        p4_w##bits##_limbs joined;                                              \
        memcpy(joined.limb, &first, sizeof first);                              \
        memcpy(joined.limb + sizeof first / 8, &second, sizeof second);         \
        joined.whole;                                                           \
    })

/* Keeps the low bits, and extends with zeros. */
#define P4_RESIZE(to, from, value)                                              \
    ({                                                                          \
        const p4_w##from##_limbs original = {.whole = value};                   \
        p4_w##to##_limbs resized = {{0}};                                       \
        size_t kept = smaller(to, from) / 64;                                   \
        memcpy(resized.limb + to / 64 - kept, original.limb + from / 64 - kept, 8 * kept); \
        resized.whole;                                                          \
    })

#endif
