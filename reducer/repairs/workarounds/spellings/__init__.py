"""Other ways to write an operator. Each module lists its own in `SPELLINGS`."""
