"""The exit codes that mean the same for every command. 0 and 1 are each command's own."""

BAD_INPUT = 2
OWN_FAULT = 70
SIGNALLED = 128
"""Plus the signal's number."""
