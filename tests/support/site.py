"""One switch with two hosts in a VLAN, whose MACs it must learn, and a third that is untagged."""

from scapy.layers.l2 import Dot1Q, Ether

A, B, C, GATEWAY, OWN = "192.0.2.10", "192.0.2.11", "198.51.100.10", "192.0.2.1", "203.0.113.1"
A_MAC, OWN_MAC, BROADCAST = "0a:00:00:00:0a:0a", "02:00:00:00:05:05", "ff:ff:ff:ff:ff:ff"
SITE = f"""fabric f {{
    switch s {{ address = "{OWN}", mac = "{OWN_MAC}" }}
    host h[2], c
    link h[*] -- s {{ address = "{A}/24", gateway = "{GATEWAY}", vlan = 100 }}
    link c -- s {{ address = "{C}/24", gateway = "198.51.100.1", mac = "02:00:00:00:0c:0c" }}
}}
group g = h[*], c {{ window = 1, first_psn = 0 }}
collective total = allreduce(sum) of int32[*] over g"""


def from_a(packet, mac=A_MAC):
    return 1, bytes(Ether(src=mac, dst=OWN_MAC) / Dot1Q(vlan=100) / packet)


def from_c(packet):
    return 3, bytes(Ether(src="02:00:00:00:0c:0c", dst=OWN_MAC) / packet)
