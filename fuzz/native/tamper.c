/* Takes the place of the lab's faults.c: the fuzzer's input, not chance, decides what happens to each frame.
 * Editing live traffic reaches states that frames made from nothing would not. */
#include "bytes.h"
#include "crc32.h"
#include "script.h"

enum { ETHERNET = 14, IP = 20, HEADERS = 40, ICRC = 4, SHORTEST = ETHERNET + HEADERS + ICRC, LONGEST = 9216 };

/* An edit is a count of frames to let pass, one of these with its flags, and its operands. */
enum { OVERWRITE, ADD, RESIZE, REPLACE, DELAY, DROP, EDITS };
enum { EDIT_MASK = 0x0F, AGAIN = 0x10, KEEP_ORIGINAL = 0x20, KEEP_LENGTHS = 0x40, KEEP_CHECKSUMS = 0x80 };

static const scene *stage;
static script edits;
static uint32_t passing;

void tamper_start(const scene *scene, script input)
{
    stage = scene;
    edits = input;
    passing = script_byte(&edits);
}

static void repair_checksums(uint8_t *frame, size_t length)
{
    static const uint8_t variant[] = {1, 8, 10, 11, 26, 27, 32};
    uint8_t *ip = frame + ETHERNET, masked[8 + HEADERS];
    uint32_t sum = 0;
    store_be16(ip + 10, 0);
    for (int i = 0; i < IP; i += 2)
        sum += load_be16(ip + i);
    sum = (sum & 0xFFFF) + (sum >> 16);
    store_be16(ip + 10, (uint16_t)~(sum + (sum >> 16)));

    size_t total = load_be16(ip + 2);
    if (total < HEADERS + ICRC || total > length - ETHERNET)
        total = length - ETHERNET;
    memset(masked, 0xFF, 8);
    memcpy(masked + 8, ip, HEADERS);
    for (size_t i = 0; i < sizeof variant; i++)
        masked[8 + variant[i]] = 0xFF;
    store32(ip + total - ICRC, epic_crc32(epic_crc32(0, masked, sizeof masked), ip + HEADERS, total - HEADERS - ICRC));
}

static size_t resize(uint8_t *frame, size_t length, size_t wanted, uint8_t flags)
{
    if (wanted > length)
        memset(frame + length, 0, wanted - length);
    if (wanted >= SHORTEST && !(flags & KEEP_LENGTHS)) {
        store_be16(frame + ETHERNET + 2, (uint16_t)(wanted - ETHERNET));
        store_be16(frame + ETHERNET + IP + 4, (uint16_t)(wanted - ETHERNET - IP));
    }
    return wanted;
}

static void overwrite(uint8_t *frame, size_t length, size_t at, size_t count)
{
    for (; count && at < length; count--)
        frame[at++] = script_byte(&edits);
}

/* Returns the frame's new length; 0 if it is lost. */
static size_t edit(uint8_t flags, uint8_t *frame, size_t length, uint64_t *arrival)
{
    uint32_t operand = script_word(&edits);
    switch ((flags & EDIT_MASK) % EDITS) {
    case OVERWRITE:
        overwrite(frame, length, (operand & 0xFF) % length, 1 + (operand >> 8) % 8);
        return length;
    case ADD:
        frame[(operand & 0xFF) % length] += (uint8_t)(operand >> 8);
        return length;
    case RESIZE:
        return resize(frame, length, operand % LONGEST, flags);
    case REPLACE:
        length = resize(frame, length, operand & 0xFF, flags);
        overwrite(frame, length, operand >> 8, length);
        return length;
    case DELAY:
        *arrival += (uint64_t)(operand & 0xFF) << (operand >> 8) % 32;
        return length;
    default:
        return 0;
    }
}

faulty_link faulty_link_to(uint32_t node, uint32_t port, const lab_faults *faults, double own_loss, uint64_t longest_hold)
{
    (void)faults, (void)own_loss, (void)longest_hold;
    return (faulty_link){.node = node, .port = port};
}

void faulty_link_carry(faulty_link *link, event_queue *queue, uint64_t arrival, const uint8_t *frame, size_t length)
{
    bool is_target = (stage->nodes[link->node].sw != NULL) == targets_switches;
    if (!is_target || !length || length > LONGEST || edits.next == edits.end || passing--) {
        events_add(queue, arrival, link->node, link->port, frame, length);
        return;
    }
    uint8_t edited[LONGEST], flags = script_byte(&edits);
    memcpy(edited, frame, length);
    uint64_t original_arrival = arrival;
    size_t original_length = length;
    while ((length = edit(flags, edited, length, &arrival)) && flags & AGAIN)
        flags = script_byte(&edits);
    if (length >= SHORTEST && !(flags & KEEP_CHECKSUMS))
        repair_checksums(edited, length);
    /* The queue copies a frame into a block of just its length, so ASan sees any read past it. */
    if (length)
        events_add(queue, arrival, link->node, link->port, edited, length);
    if (flags & KEEP_ORIGINAL)
        events_add(queue, original_arrival, link->node, link->port, frame, original_length);
    passing = script_byte(&edits) % 32;
}
