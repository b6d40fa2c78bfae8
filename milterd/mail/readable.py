"""Make a sender's words safe to show to a person, and spell out only the characters that deceive.

Many languages need invisible characters: Persian and Hindi have joiners, Hebrew has direction marks, Thai has spaces of
no width, and emoji are joined from parts. Those stay. For addresses, logs and terminals, use `milterd.text.printable`.
"""

import re

_CONTROLS = "\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff"
_OVERRIDES = "\u202d\u202e"
_INVISIBLE = (
    "\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202c\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0"
    "\U000e0100-\U000e01ef"
)
_LETTER = "[A-Za-z\u00c0-\u052f]"  # No word in the Latin, Greek or Cyrillic alphabet needs an invisible character.
_TAGS = "\U000e0000-\U000e007f"  # These are invisible copies of ASCII. Only flags, such as Scotland's, need them.
_FLAG = f"\U0001f3f4[{_TAGS}]{{3,7}}"
_INSIDE_WORD = f"(?:(?<={_LETTER})|(?<={_LETTER}[.@]))[{_INVISIBLE}]+(?=[.@]?{_LETTER})"
_DECEIVING = re.compile(f"(?P<flag>{_FLAG})|[{_CONTROLS}{_OVERRIDES}{_TAGS}]|{_INSIDE_WORD}")
_RIGHT_TO_LEFT_MARK = re.compile("[\u061c\u200f\u202b\u2067]")
_RIGHT_TO_LEFT_LETTER = re.compile("[\u05d0-\u05f2\u0620-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U0001e900-\U0001e95f]")


def _spelled_out(found: re.Match[str]) -> str:
    return found[0] if found.lastgroup == "flag" else ascii(found[0])[1:-1]


def readable(text: str, line: str = "") -> str:
    """Return one line of text, fit to be shown. If the text is only a piece of a line, give the whole `line` too."""
    if text.isascii() and text.isprintable():
        return text
    text = _DECEIVING.sub(_spelled_out, text.replace("\t", " "))
    # Where nothing is written from right to left, such a mark can only serve to shuffle the text.
    if _RIGHT_TO_LEFT_MARK.search(text) and not _RIGHT_TO_LEFT_LETTER.search(line or text):
        return _RIGHT_TO_LEFT_MARK.sub(_spelled_out, text)
    return text
