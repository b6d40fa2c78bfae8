"""The text of a calendar invitation (RFC 5545)."""

import re

_MAX_CHARACTERS = 1 << 17
_PROPERTY = re.compile(
    r'^(summary|description|location|url|x-alt-desc)(?:;[^:"\n]*+(?:"[^"\n]*+"[^:"\n]*+)*)?:(.*)',
    re.IGNORECASE | re.MULTILINE,
)
_ESCAPES = {"\\\\": "\0", "\\n": "\n", "\\N": "\n", "\\,": ",", "\\;": ";", "\0": "\\"}


def _unescaped(text: str) -> str:
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    return text


def read_invitation(calendar: str) -> tuple[str, str]:
    """Return what its events say in plain text, and any description that they have in HTML."""
    found = _PROPERTY.findall(calendar[:_MAX_CHARACTERS].replace("\n ", "").replace("\n\t", ""))
    plain = dict.fromkeys([value for name, value in found if name.lower() != "x-alt-desc"])
    html = dict.fromkeys([value for name, value in found if name.lower() == "x-alt-desc"])
    return _unescaped("\n".join(plain)), _unescaped("\n".join(html))
