"""The error that the command line reports without a traceback."""


class UserError(ValueError):
    """A mistake in the user's input. Its message names the file, the cause and the fix."""
