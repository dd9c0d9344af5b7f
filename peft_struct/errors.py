"""The one exception that stands for a mistake the user can put right."""


class InputError(ValueError):
    """A file, setting or model that cannot be used. The command line prints the message and no traceback."""
