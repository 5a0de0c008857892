"""The formats in which people save tensors, and how those become a model's values."""
