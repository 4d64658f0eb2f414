"""Programming switches."""
