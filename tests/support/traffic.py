"""Seeded frames for one switch: mostly a tree's own traffic, so that state builds up, and much that is wrong."""

import random

from scapy.contrib.roce import BTH
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.l2 import Ether

from tests.support.frames import SIZES, ethernet, generator_for, peers_of

SHORTEST_FRAME = 14
EXCHANGE = 7


def arrivals(plan, switch, seed, steps):
    generator = random.Random(seed)
    children, parent = peers_of(plan, switch)
    history = []
    for number in range(steps):
        psn = (plan.groups[0].first_psn + number) % 2**24
        for arrival in _one_step(generator, children, parent, psn, plan.groups[0].trees[0].exchanges):
            if generator.random() < 0.3:
                yield arrival[0], _damaged(generator, arrival[1])
            history.append(arrival)
            yield arrival
            if generator.random() < 0.2:
                yield generator.choice(history[-generator.choice([5, 100]) :])
        peer = generator.choice([*children, *filter(None, [parent])])
        yield peer.ack((psn - generator.randrange(3)) % 2**24, generator.choice([0x1F, 0x1F, 0x60, 0x27]))
        for _ in range(generator.randrange(6)):
            yield generator_for(peer).step(generator.randrange(4), bytes(generator.choice([0, 4096, 4096])))
        port, frame = generator.choice(children).port, _ordinary(generator, plan)
        yield port, _damaged(generator, frame) if generator.random() < 0.3 else frame


def _one_step(generator, children, parent, psn, exchanges):
    fields = {
        "size": generator.choice(SIZES),
        "operation": generator.randrange(4),
        "lane_bits": generator.choice([8, 16, 32, 64]),
        "last": generator.randrange(2),
        "receiver": generator.choice([None, None, generator.randrange(8)]),
        "check": generator.randrange(256),
    }
    if exchanges and generator.random() < 0.4:
        size = generator.choice([each for each in SIZES if 0 < each <= 2048])
        fields |= {"operation": EXCHANGE, "size": size, "receiver": generator.randrange(8)}
    for peer in [*generator.sample(children, len(children)), *filter(None, [parent])]:
        if generator.random() < 0.15:
            yield peer.step(psn, b"", **fields)
        yield peer.step(psn, generator.randbytes(fields["size"]), **fields)


def _ordinary(generator, plan):
    source, destination = generator.choices([*plan.addresses.values(), "192.0.2.1"], k=2)
    options = generator.choice([{}, {}, {"ttl": 1}, {"frag": 5}, {"flags": "MF"}, {"options": [IPOption_NOP()] * 4}])
    port = generator.randrange(65536)
    body = generator.choice([TCP(sport=port), UDP(sport=port, dport=9), UDP(sport=port) / BTH(dqpn=port), ICMP()])
    return bytes(ethernet() / IP(src=source, dst=destination, **options) / body / generator.randbytes(port % 200))


def _damaged(generator, frame):
    kind = generator.choice(["cut", "pad", "flip", "flip header", "forge"])
    if kind == "cut":
        return frame[: generator.randrange(SHORTEST_FRAME, generator.choice([len(frame), min(len(frame), 70)]))]
    if kind == "pad":
        return frame + generator.randbytes(generator.randrange(1, 30))
    spoiled = bytearray(frame)
    position = generator.randrange(SHORTEST_FRAME, len(frame) if kind == "flip" else min(len(frame), 58))
    spoiled[position] ^= 1 << generator.randrange(8)
    packet = Ether(bytes(spoiled))
    # Valid checksums get a wrong header past the first checks. A forged step would hold its slot for ever.
    if kind == "forge" and BTH in packet and position < 51:
        packet[IP].chksum = packet[BTH].icrc = None
    return bytes(packet)
