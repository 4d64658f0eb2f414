"""Virtual machines with Linux Soft-RoCE, for tests/outside/verbs."""
