"""The released home of `with_nic_numbers`."""

from epic.lower.nic_numbers import Renumbered, with_nic_numbers

__all__ = ["Renumbered", "with_nic_numbers"]
