"""`repair --to`: converts a model, and keeps in float32 the fewest nodes that need it."""
