"""CSS's variables, as in `color: var(--text, black)`."""

import re
from collections.abc import Mapping

from milterd.mail.html.cascade import UNKNOWN, Deferred, Values, read_values
from milterd.mail.html.syntax import SPACE, lower

_MAX_SUBSTITUTIONS = 4
_VARIABLE = re.compile(r"var\( *(--[^ ,()]*) *(?:,((?:[^()]|\([^()]*\))*))?\)", re.IGNORECASE)
_INVALID = "!"


def _substituted(text: str, variables: Mapping[str, Values]) -> str | None:
    """Replace the variables in a value, or return None if we cannot tell what they hold."""
    for _ in range(_MAX_SUBSTITUTIONS):
        if not (found := _VARIABLE.search(text)):
            break
        value, *others = variables.get(found[1]) or [found[2] or _INVALID]
        if others or not isinstance(value, str) or lower(value) in ("initial", "inherit", "unset"):
            return None
        text = f"{text[: found.start()]} {value} {text[found.end() :]}"
    return None if "var(" in lower(text) else lower(text.strip(SPACE))


def resolved(name: str, values: Values, variables: Mapping[str, Values]) -> Values:
    """Return a property's values with what uses variables worked out."""
    deferred = [value for value in values if isinstance(value, Deferred)]
    if not deferred:
        return values
    text = _substituted(deferred[0].text, variables) if len(deferred) == 1 else None
    if text is None:
        return UNKNOWN
    found = read_values(deferred[0].name, text) or read_values(deferred[0].name, "unset") or {}
    return values - {*deferred} | found[name]
