"""Programming switches, and sharing them among jobs: the manager, its agents and its client."""
