"""The error that the command line reports without a traceback."""

from .urls import without_secrets


class UserError(ValueError):
    """A mistake in the user's input. Its message names the file, the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))

    def _render_traceback_(self) -> list[str]:
        """A notebook shows the message alone, as the commands do."""
        return [f"UserError: {self}"]


def first_line(error: Exception) -> str:
    """The first line of a library's error, whose full text may be very long."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
