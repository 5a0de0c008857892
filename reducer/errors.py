"""The one exception that callers are meant to handle."""


class InputError(Exception):
    """Bad usage or input. The message names the file or option, the cause and the remedy."""
