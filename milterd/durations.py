"""Lengths of time as admins write them, for us and for their mail servers."""

import re

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = r"(\d{1,9})(?!\d) ?([smhdw]?)"


def parse_seconds(text: str) -> int | None:
    """Read such as 30, 12h or 1m30s. None for what is not a length of time."""
    if not re.fullmatch(f"(?:{_TERM})+", text):
        return None
    return sum(int(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
