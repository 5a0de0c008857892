"""The exceptions that callers are meant to handle."""


class InputError(Exception):
    """Bad usage or input. The message names the file or option, the cause and the remedy."""


class FarSideError(OSError):
    """The machine at the end of a `via=` is lost, or its disk is full. The run can be resumed."""
