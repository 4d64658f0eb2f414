"""The host runtime: its C core and drivers, and their Python binding."""
