#ifndef LABELS_P4
#define LABELS_P4

#define DEPTH 3
#define BYTE(name) bit<8> name##_byte

enum bit<8> Op { PUSH = 1, POP = 2, PICK = 3, LOOK_UP = 4, COPY = 5, STOP = 6, MARKER = 0xee }
enum Colour { RED, GREEN, BLUE }

header ethernet_t { bit<48> destination; bit<48> source; bit<16> ether_type; }
header order_t { Op op; BYTE(argument); BYTE(result); bit<16> sum; }
header label_t { bit<7> value; bit<1> is_last; }

struct headers_t { ethernet_t ethernet; order_t order; label_t[DEPTH] labels; }
struct metadata_t { @name("paint") Colour colour; bit<8> counter; }

#endif
