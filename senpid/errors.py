"""Errors that are meant for a person: what failed, and what to do next."""

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_SOFTWARE = 70  # EX_SOFTWARE: a fault of senpid's own
EXIT_CONFIG = 78  # EX_CONFIG; the systemd unit does not restart on it


class SenpidError(Exception):
    """A failure that is shown as one message and an optional hint, never as a traceback."""

    exit_code = EXIT_FAILURE

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class UsageError(SenpidError):
    """A bad value on the command line."""

    exit_code = EXIT_USAGE


class ConfigError(SenpidError):
    """A bad setting or file, which no retry can fix."""

    exit_code = EXIT_CONFIG


def describe(error: OSError) -> str:
    """An operating-system error without its errno, and with the file that it is about."""
    cause = error.strerror or str(error) or type(error).__name__
    return f"{error.filename}: {cause}" if error.filename else cause
