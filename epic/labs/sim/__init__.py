"""The simulator, on a virtual clock."""
