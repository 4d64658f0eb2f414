/* IEEE 802.1Q tags. A host's core never sees one: its interface adds and removes them. */
#ifndef EPIC_VLAN_H
#define EPIC_VLAN_H

#include <stdbool.h>

#include "bytes.h"

#define VLAN_TAG_BYTES 4
#define VLAN_TAG_OFFSET 12
#define VLAN_ETHERTYPE 0x8100u
#define VLAN_ID_MASK 0xFFFu

static inline bool vlan_is_tagged(const uint8_t *frame, size_t length)
{
    return length >= VLAN_TAG_OFFSET + VLAN_TAG_BYTES + 2 && load_be16(frame + VLAN_TAG_OFFSET) == VLAN_ETHERTYPE;
}

/* Copies a frame with a tag added, and returns the copy's length. */
static inline size_t vlan_tag(uint8_t *tagged, const uint8_t *frame, size_t length, uint32_t control)
{
    memcpy(tagged, frame, VLAN_TAG_OFFSET);
    store_be32(tagged + VLAN_TAG_OFFSET, VLAN_ETHERTYPE << 16 | control);
    memcpy(tagged + VLAN_TAG_OFFSET + VLAN_TAG_BYTES, frame + VLAN_TAG_OFFSET, length - VLAN_TAG_OFFSET);
    return length + VLAN_TAG_BYTES;
}

/* Copies a frame without its tag, perhaps onto itself. Returns the copy's length, or 0 if it is not of this VLAN. */
static inline size_t vlan_untag(uint8_t *plain, const uint8_t *frame, size_t length, uint32_t vlan)
{
    if (!vlan_is_tagged(frame, length) || (load_be16(frame + VLAN_TAG_OFFSET + 2) & VLAN_ID_MASK) != vlan)
        return 0;
    length -= VLAN_TAG_BYTES;
    memmove(plain, frame, VLAN_TAG_OFFSET);
    memmove(plain + VLAN_TAG_OFFSET, frame + VLAN_TAG_OFFSET + VLAN_TAG_BYTES, length - VLAN_TAG_OFFSET);
    return length;
}

#endif
