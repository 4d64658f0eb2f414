"""What collectives get of a network."""
