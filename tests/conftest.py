from tests.support.managed import cluster, manage

__all__ = ["cluster", "manage"]
