"""The driver, and the passes that propose smaller cases to it."""
