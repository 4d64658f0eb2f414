"""Finds the rank or the link that makes a job hang or crawl. See docs/reference/diagnose.md."""
