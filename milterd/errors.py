"""The one exception type that means "not our bug"."""

import os


class MilterdError(Exception):
    """Bad input or a broken set-up. It is shown as "cause; fix", without a traceback."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause

    def within(self, place: object) -> "MilterdError":
        """Return the same error, with the file or setting that it lies in named first."""
        return type(self)(f"{place}: {self.cause}", self.fix)


def fix_for(error: OSError) -> str:
    if isinstance(error, PermissionError) and os.geteuid():
        return "run this with sudo"
    return "check the path, its permissions and the free space"
