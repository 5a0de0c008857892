"""Matches a model's tensors with another model's, or with saved ones, and finds where they part."""
