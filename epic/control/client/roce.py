"""This machine's RoCE devices, as sysfs describes them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from epic.support.errors import InputError

RDMA_DEVICES = Path("/sys/class/infiniband")
_log = logging.getLogger(__name__)


class Gid(NamedTuple):
    interface: str
    address: str
    """Empty unless it is of IPv4."""
    is_v2: bool
    device: Path


def gids() -> Iterator[Gid]:
    for netdev in RDMA_DEVICES.glob("*/ports/*/gid_attrs/ndevs/*"):
        with suppress(OSError):  # The kernel refuses to read an entry that is not in use.
            port, index = netdev.parents[2], netdev.name
            address = IPv6Address((port / "gids" / index).read_text().strip()).ipv4_mapped
            kind = (port / "gid_attrs" / "types" / index).read_text().strip()
            yield Gid(netdev.read_text().strip(), str(address or ""), kind == "RoCE v2", netdev.parents[4])


def roce_addresses() -> tuple[str, ...]:
    """Those at which a rank could use verbs."""
    return tuple(sorted({gid.address for gid in gids() if gid.address and gid.is_v2}))


class Offload(NamedTuple):
    """A NIC that handles RoCE itself, and so may keep those packets from a packet socket."""

    fault: str
    remedy: str
    is_certain: bool


def offload_at(address: str) -> Offload | None:
    gid = next((gid for gid in gids() if gid.address == address and gid.is_v2), None)
    if gid is None or not (gid.device / "device" / "driver").exists():  # Soft-RoCE has no hardware.
        return None
    hardware = (gid.device / "device").resolve()
    packets = f"the RoCE packets of {gid.interface} from the software transport"
    # Linux documents that mlx5 has a GID table only while enable_roce is on, which saves asking devlink.
    if not (hardware / "driver").resolve().name.startswith("mlx5_core"):
        fault = f"{gid.device.name} may keep {packets}"
        return Offload(fault, "turn RoCE off in its driver", is_certain=False)
    handle = f"{(hardware / 'subsystem').resolve().name}/{hardware.name}"
    return Offload(
        f"enable_roce is on, so {gid.device.name} keeps {packets}",
        f"run `devlink dev param set {handle} name enable_roce value false cmode driverinit` "
        f"and `devlink dev reload {handle}`",
        is_certain=True,
    )


def require_software_transport(address: str) -> None:
    """Raises an InputError if the NIC with this address would keep RoCE packets from a packet socket."""
    offload = offload_at(address)
    if offload and offload.is_certain:
        raise InputError(f"{offload.fault}: use verbs, or {offload.remedy}")
    if offload:
        _log.warning("%s: if calls time out, use verbs, or %s", offload.fault, offload.remedy)
