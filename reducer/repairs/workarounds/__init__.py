"""Changes that keep a model's meaning and take it round a backend's bug."""
