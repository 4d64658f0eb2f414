"""Seeded fault campaigns in the simulator."""
