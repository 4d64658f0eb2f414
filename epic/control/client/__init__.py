"""A rank's side of the manager."""
