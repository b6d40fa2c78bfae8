"""The syntax of CSS. Once `masked` has run, a style can be cut at its punctuation with plain string methods."""

import re
import string
import sys

from milterd.mail.caching import cached

SPACE = " \t\n\f\r"

# Punctuation that is only text is moved to Unicode's private area, where CSS takes it for part of a name.
_PRIVATE = 0xE000
_MASK = {ord(mark): _PRIVATE + ord(mark) for mark in string.punctuation + SPACE if mark not in "-_"}
_MASK_ESCAPED = _MASK | {ord(digit): _PRIVATE + ord(digit) for digit in string.digits}
UNMASK = {private: code for code, private in _MASK_ESCAPED.items()}

_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{1,6})[ \t\n\f\r]?|(.))", re.DOTALL)
_OPAQUE = re.compile(
    r"/\*.*?(?:\*/|\Z)"
    r"""|"[^"\\\n]*+(?:\\.[^"\\\n]*+)*"?|'[^'\\\n]*+(?:\\.[^'\\\n]*+)*'?"""
    r"""|\((?<=[uU][rR][lL]\()(?![ \t\n\f\r]*+["'])[^)\\]*+(?:\\.[^)\\]*+)*\)?"""
    rf"|{_ESCAPE.pattern}",
    re.DOTALL,
)
_BRACKET = re.compile(r"([()\[\]{}])")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
# A pattern that starts with one fixed character is sought several times faster than one that has a choice.
_ODD_ROUND, _ODD_SQUARE = re.compile(r"\((?![^()\[\]{};]*+\))"), re.compile(r"\[(?![^()\[\]{};]*+\])")
_MASK_STRUCTURE = {ord(mark): _MASK[ord(mark)] for mark in ";{}!"}
_WORD = re.compile(r"(?:[^ \t\n\f\r,()]++|\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*\))*\)|[()])+|,")

# What each character can cost to read, in steps of the budget.
_PRICES = {**dict.fromkeys(b" \t\n\f\r=\"'/)[]{}", 1), **dict.fromkeys(b",&\\", 3), ord(":"): 4, ord("("): 16}
_PRICE_TABLE = bytes(_PRICES.get(byte, 0) for byte in range(256))
_FREE = bytes(set(range(256)) - set(_PRICES))


def price(text: str) -> int:
    """Return the most that reading a list of declarations can cost."""
    return 4 + len(text) // 32 + sum(text.encode().translate(_PRICE_TABLE, _FREE))


def lower(text: str) -> str:
    """Lower only ASCII letters, as browsers do. Python would also turn the Kelvin sign into a k."""
    return text.lower() if text.isascii() else text.encode().lower().decode()


def _escaped(found: re.Match[str]) -> str:
    code = int(found[1], 16) if found[1] else ord(found[2])
    return chr(code) if 0 < code <= sys.maxunicode and not 0xD800 <= code < 0xE000 else "\ufffd"


@cached
def _masked_string(content: str) -> str:
    return _ESCAPE.sub(_escaped, content).translate(_MASK)


def _mask_token(found: re.Match[str]) -> str:
    token = found[0]
    if token[0] == "/":  # A comment parts two names, but is no white space in a selector such as `p/**/.x`.
        return "" if found.string.startswith((".", "#", ":", "[", "/*"), found.end()) else " "
    if token[0] == "\\":
        return _escaped(found).translate(_MASK_ESCAPED)
    if token[0] == "(":
        return "()"
    content = token[1:].removesuffix(token[0])
    return '"' + _masked_string(content) + '"'


def _mask_in_brackets(text: str, openers: str) -> str:
    pieces = _BRACKET.split(text)
    awaited: list[str] = []
    for position, piece in enumerate(pieces):
        if awaited or (piece and piece in openers):
            pieces[position] = piece.translate(_MASK_STRUCTURE)
            if piece in _CLOSING:
                awaited.append(_CLOSING[piece])
            elif piece == awaited[-1]:
                awaited.pop()
    return "".join(pieces)


def masked(text: str, is_sheet: bool) -> str:
    """Drop comments and addresses, resolve escapes, and mask the punctuation in strings and brackets."""
    if "'" in text or '"' in text or "\\" in text or "/*" in text or "l(" in text or "L(" in text:
        text = _OPAQUE.sub(_mask_token, text)
    has_odd_bracket = ("(" in text and _ODD_ROUND.search(text)) or ("[" in text and _ODD_SQUARE.search(text))
    if has_odd_bracket or (not is_sheet and "{" in text):
        return _mask_in_brackets(text, "([" if is_sheet else "([{")
    return text


def words(value: str) -> list[str]:
    """Cut a value at white space and around commas, but not inside brackets."""
    return _WORD.findall(value)
