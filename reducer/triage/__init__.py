"""Many models at once: reduces each, and hands out one bundle for each distinct bug."""
