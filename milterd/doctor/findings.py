"""What a check found. A failure harms mail or stops filtering; a warning may be what the admin intends."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from milterd.errors import MilterdError, fix_for


class Finding(msgspec.Struct, frozen=True):
    check: str
    level: Literal["ok", "warning", "failure"]
    message: str
    fix: str = ""


def ok(check: str, message: str) -> Finding:
    return Finding(check, "ok", message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check, "warning", message, fix)


def failure(check: str, message: str, fix: str) -> Finding:
    return Finding(check, "failure", message, fix)


def or_else(problems: Iterable[Finding], all_well: Finding) -> list[Finding]:
    """Several listeners may share one problem, which is then given once."""
    return list(dict.fromkeys(problems)) or [all_well]


def guarded(check: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Turn what stops a check into its failure, so that the other checks still run."""
    try:
        yield from findings
    except MilterdError as error:
        yield failure(check, error.cause, error.fix or "mend that, and run `milterd doctor` again")
    except OSError as error:
        yield failure(check, f"cannot look at {error.filename or 'it'}: {error.strerror}", fix_for(error))
