"""Checking the code that ships: exhaustively on small instances, and by seeded campaigns on large ones."""
