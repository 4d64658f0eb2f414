"""A switch that cannot be programmed. In the labs, BMv2's routing stands in for it."""

from epic.ir.capabilities import Capabilities
from epic.targets.bmv2.target import Bmv2


class Plain(Bmv2):
    capabilities = Capabilities()
    default_memory = 0
    is_manageable = False
    runs_our_program = False
