"""The data of a run, and the verdict on its results."""
