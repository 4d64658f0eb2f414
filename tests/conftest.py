from tests.managed import cluster, manage

__all__ = ["cluster", "manage"]
