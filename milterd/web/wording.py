"""How the templates show values."""

import time
from collections.abc import Callable
from typing import Any

from markupsafe import Markup, escape

from milterd.mail.readable import readable
from milterd.text import counted, local_time, printable


def as_text(value: object) -> object:
    """Escaping markup is not enough: a direction override could make a name or a subject read as something else."""
    return readable(value) if type(value) is str else value


def _piece_of(text: str, line: str) -> Markup:
    return escape(readable(text, line))


def sentence(value: object) -> str:
    text = str(value)
    first_word = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if first_word.isalpha() else text  # An address or a setting keeps its case.
    return text if text.endswith(".") else text + "."


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _age(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


FILTERS: dict[str, Callable[..., Any]] = {
    "age": _age,
    "counted": counted,
    "exact": printable,
    "number": "{:,}".format,
    "piece_of": _piece_of,
    "sentence": sentence,
    "size": _size,
    "time": local_time,
}
