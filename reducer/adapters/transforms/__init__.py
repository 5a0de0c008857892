"""The built-in transforms. Each is a leaf, as docs/reference/transforms.md describes."""
