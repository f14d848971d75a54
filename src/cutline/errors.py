"""The errors a user can cause. The command line prints them without a traceback."""

from importlib.util import find_spec


class CutlineError(Exception):
    """An input was refused. The message gives the cause and the remedy."""


class UsageError(CutlineError, ValueError):
    """An option has a value that cannot work."""


class ImageError(CutlineError):
    """One image cannot be read. `reason` is the message without the image's name."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def reason_of(error: CutlineError | OSError | MemoryError) -> str:
    """Without the number and the quotation marks that Python adds to the system's errors."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "not enough memory" if isinstance(error, MemoryError) else str(error)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse in one line when `purpose` needs modules that come with an extra that is not installed."""
    if any(find_spec(module) is None for module in modules):
        raise CutlineError(f"{purpose} needs the {extra} extra: reinstall with it, as in pip install '.[{extra}]'")
