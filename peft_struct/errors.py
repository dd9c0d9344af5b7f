"""The exceptions that the command line prints as one line."""


class InputError(ValueError):
    """A file, setting or model that cannot be used. The command line prints the message and no traceback."""


class RunError(RuntimeError):
    """A run that diverged or failed. Under a launcher, it is raised on every rank at the same point."""


class DivergedError(RunError):
    """The run's weights are ruined, so there is nothing to resume."""
