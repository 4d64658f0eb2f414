"""The tools for a shared cluster."""
