"""What both a test and a benchmark run. It is typed, and needs no pytest."""
