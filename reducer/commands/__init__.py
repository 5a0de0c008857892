"""One whole run, from the files that the user names to a verified result."""
