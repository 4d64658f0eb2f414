"""Tools for a shared cluster: tracing paths, diagnosing hangs, simulating jobs and moving workers."""
