"""The `epicc` command: arguments in, text out."""
