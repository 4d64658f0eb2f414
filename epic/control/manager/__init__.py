"""The manager, which shares a fabric's switches among jobs."""
