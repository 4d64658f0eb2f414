import pytest

from epic.ir.plan import Interface
from epic.support.errors import SourceError
from tests.support.common import compile_text


def plan_of(*lines, switches=""):
    body = "\n".join(lines)
    return compile_text(f"""fabric f {{ switch s[2] {{ {switches} }}  host a[3], b[2]  link s[0] -- s[1]
{body}
}} group g = a[*]  collective c = barrier over g""").plan


def linked(a="", b="", switches="", more=""):
    return plan_of(f"link a[*] -- s[0] {{ {a} }}", f"link s[1] -- b[*] {{ {b} }}", more, switches=switches)


def test_arrays_count_up():
    plan = linked(
        'address = "192.0.2.254/23", gateway = "192.0.2.1", vlan = 7',
        'mac = "08-00-27-00-00-FF"',
        'address = "203.0.113.9", mac = "0800.2700.0001"',
    )
    named = [plan.addresses[node] for node in ("a0", "a1", "a2", "s0", "s1")]
    assert named == ["192.0.2.254", "192.0.2.255", "192.0.3.0", "203.0.113.9", "203.0.113.10"]
    assert [plan.mac(node) - 0x080027000000 for node in ("b0", "b1", "s0", "s1")] == [0xFF, 0x100, 1, 2]
    assert plan.interface("a2") == Interface(23, "192.0.2.1", 7, learns_macs=True)
    assert plan.interface("b0") == Interface()


def test_each_cable_to_a_host_is_a_nic_with_an_address():
    plan = linked('address = "192.0.2.10/24", cables = 2, right_port = 9')
    assert [plan.addresses[node] for node in ("a0", "a0.nic1", "a1")] == ["192.0.2.10", "192.0.2.11", "192.0.2.12"]
    assert [link.b_port for link in plan.fabric.links[1:7]] == list(range(9, 15))


def test_a_gateway_may_be_its_switch_or_shared_by_several():
    linked('address = "192.0.2.10/24", gateway = "192.0.2.1"', switches='address = "192.0.2.1"')
    linked(*(f'address = "192.0.2.{first}/24", gateway = "192.0.2.1"' for first in (10, 20)))


SUBNET = 'address = "192.0.2.10/24"'
MISTAKES = [
    ({"a": SUBNET, "b": 'address = "192.0.2.12/24"'}, 3, "'a2' and 'b0' both have the address 192.0.2.12"),
    ({"a": SUBNET, "switches": 'address = "192.0.2.9"'}, 2, "'s1' and 'a0' both have the address 192.0.2.10"),
    ({"a": SUBNET, "more": f"link a[0] -- s[1] {{ {SUBNET} }}"}, 4, "two links of 'a0' both have"),
    ({"a": 'mac = "02:00:00:00:00:01"', "b": 'mac = "02:00:00:00:00:03"'}, 3, "both have the MAC 02:00:00:00:00:03"),
    ({"a": SUBNET + ',\ngateway = "192.0.3.1"'}, 3, "the gateway 192.0.3.1 is outside the subnet 192.0.2.0/24"),
    ({"a": 'address = "192.0.2.10", gateway = "192.0.2.1"'}, 2, "give the address a prefix length"),
    ({"a": 'gateway = "192.0.2.1"'}, 2, "a gateway needs the hosts' address"),
    ({"a": SUBNET + ', gateway = "192.0.2.12"'}, 2, "the gateway 192.0.2.12 is the address of 'a2'"),
    ({"a": SUBNET + ', gateway = "192.0.2.2"', "switches": 'address = "192.0.2.1"'}, 2, "is the address of 's1'"),
    ({"a": SUBNET + ', gateway = "192.0.2.255"'}, 2, "the gateway, 192.0.2.255, is the broadcast address"),
    ({"a": SUBNET + ', gateway = "192.0.2.1/24"'}, 2, "without a prefix length"),
    ({"a": 'address = "192.0.2.253/24"'}, 2, "the addresses run off the subnet 192.0.2.0/24 at 'a2'"),
    ({"a": 'address = "192.0.2.0/31"'}, 2, "run off the subnet 192.0.2.0/31 at 'a2'"),
    ({"switches": 'address = "192.0.2.254/24"'}, 1, "run off the subnet 192.0.2.0/24 at 's1'"),
    ({"a": 'address = "192.0.2.0/24"'}, 2, "is the network address of 192.0.2.0/24"),
    ({"a": 'address = "223.255.255.255"'}, 2, "the address of 'a1', 224.0.0.0, is a multicast address"),
    ({"a": 'address = "127.0.0.1/8"'}, 2, "is a loopback address"),
    ({"a": 'address = "255.255.255.255"'}, 2, "is a reserved address"),
    ({"a": 'address = "0.0.0.0"'}, 2, "is a reserved address"),
    ({"a": 'address = "192.0.2.10/0"'}, 2, "a prefix length from 8 to 32"),
    ({"a": 'address = "2001:db8::1/64"'}, 2, "write an IPv4 address"),
    ({"a": 'mac = "02:ff:ff:ff:ff:ff"'}, 2, "the MAC of 'a1', 03:00:00:00:00:00, is a multicast address"),
    ({"a": 'mac = "00:00:00:00:00:00"'}, 2, "is all zeros"),
    ({"a": 'mac = "02:00:00"'}, 2, "write six bytes"),
    ({"a": "vlan = 4095"}, 2, "from 1 to 4094"),
    ({"a": "cables = 0"}, 2, "from 1 to 509"),
    ({"more": "link s[0] -- s[1] { vlan = 5 }"}, 4, "'vlan' is for a link to a host, but 's0' and 's1' are both"),
    ({"switches": "vlan = 5"}, 1, "unknown attribute 'vlan'"),
]


@pytest.mark.parametrize(("parts", "line", "words"), MISTAKES)
def test_a_mistake_is_an_error_at_its_line(parts, line, words):
    with pytest.raises(SourceError) as caught:
        linked(**parts)
    assert caught.value.span.line == line
    assert words in str(caught.value)
