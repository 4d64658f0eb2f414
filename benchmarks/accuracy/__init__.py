"""How close float sums come to the exact ones."""
