"""Mininet: a network namespace for each node, with real sockets and links."""
