"""Following flows through a fabric without sending probes, and balancing them. See docs/reference/trace.md."""
