"""Intel's Tofino 1 and 2."""
