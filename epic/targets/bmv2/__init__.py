"""BMv2, and the v1model program in templates/p4/v1model."""
