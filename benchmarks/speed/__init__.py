"""Wall-clock time and CPU, beside our peers'."""
