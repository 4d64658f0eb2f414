"""What ranks and switches record for a diagnosis."""
