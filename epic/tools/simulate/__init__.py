"""A flow-level simulation of training jobs that share a fabric."""
