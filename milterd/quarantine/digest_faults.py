"""The digests that lately failed, for `status`."""

import time

import sqlalchemy as sa

from milterd.storage.state import Value
from milterd.text import counted

_KEEP_SECONDS = 36 * 3600  # A digest that still fails is tried again within a day.
_FAULTS: Value[dict[str, tuple[float, str]]] = Value("digest faults", {})


def _recent(connection: sa.Connection) -> dict[str, tuple[float, str]]:
    return {to: fault for to, fault in _FAULTS.get(connection).items() if fault[0] > time.time() - _KEEP_SECONDS}


def note_answers(connection: sa.Connection, answers: dict[str, str]) -> None:
    """Each address has the reason why its digest failed, which is empty if it did not."""
    faults = _recent(connection) | {to: (time.time(), cause) for to, cause in answers.items()}
    _FAULTS.set(connection, {to: fault for to, fault in faults.items() if fault[1]})


def describe(faults: dict[str, str]) -> str:
    to, cause = next(iter(faults.items()))
    others = f" and {counted(len(faults) - 1, 'other')}" if len(faults) > 1 else ""
    return f"the digest for {to}{others} failed: {cause}"


def digest_problem(connection: sa.Connection) -> str:
    faults = {to: cause for to, (_, cause) in _recent(connection).items()}
    return describe(faults) if faults else ""
