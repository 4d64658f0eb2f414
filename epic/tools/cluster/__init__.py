"""What the tools for a shared cluster have in common."""
