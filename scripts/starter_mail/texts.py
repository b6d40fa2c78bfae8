"""Read the files of texts, and those of the stock lines that texts share."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent


class Text(NamedTuple):
    language: str
    style: str
    sender: str
    subject: str
    lines: list[str]
    links: str = ""
    """The host that its links lead to, if that is not the sender's or their mailing service's."""
    reply: str = ""
    to: str = ""
    file: str = ""


def _sections(path: Path) -> list[tuple[str, list[str]]]:
    """Return each heading with the lines under it. What comes before the first heading is a comment."""
    blocks = [block.strip().split("\n") for block in f"\n{path.read_text('utf-8')}".split("\n== ")[1:]]
    return [(heading, lines) for heading, *lines in blocks]


def read_texts(path: Path) -> list[Text]:
    texts = []
    for heading, lines in _sections(path):
        how, sender, subject, *options = heading.split(" | ")
        language, style = how.split()
        texts.append(Text(language, style, sender, subject, lines, **dict(each.split(" ", 1) for each in options)))
    return texts


@cache
def _stock() -> dict[str, list[str]]:
    sections = _sections(FOLDER / "footers.txt") + _sections(FOLDER / "names.txt")
    return {heading: [item for line in lines for item in line.split(" | ")] for heading, lines in sections}


def stock(language: str, topic: str) -> list[str]:
    """Return the stock lines or names on a topic, in English if the language has none."""
    return _stock().get(f"{language} {topic}") or _stock()[f"en {topic}"]
