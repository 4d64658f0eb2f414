"""Following flows through a fabric without sending probes, and balancing them. See docs/paths.md."""
