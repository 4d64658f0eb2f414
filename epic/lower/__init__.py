"""From a Program to a Plan, one pass a file. `pipeline.lower` calls them in order."""
