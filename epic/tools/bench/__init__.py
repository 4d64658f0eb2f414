"""Timing our allreduce beside Gloo's and Open MPI's."""
