"""Experiments on the final case that name the cause."""
