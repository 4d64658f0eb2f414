"""The attributes that links and switches have, however they are declared."""

from epic.ir import units
from epic.ir.memory import MAX_MEMORY
from epic.lang import values
from epic.lang.values import between

WIRE_READERS: values.Readers = {
    "rate": units.parse_rate,
    "delay": between(0, 10, units.parse_duration),
    "mtu": between(576, 9216, units.parse_size),
    "loss": units.parse_fraction,
}
SWITCH_READERS: values.Readers = {
    "memory": between(0, MAX_MEMORY, units.parse_size),
    "pipes": between(1, 4),
    "breakout": between(1, 8),
    "loopback": between(0, 16),
}
