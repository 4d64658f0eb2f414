from tests.support.managed import cluster, manage
from tests.support.migrating import start

__all__ = ["cluster", "manage", "start"]
