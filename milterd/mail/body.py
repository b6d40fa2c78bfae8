"""Read the parts of a message into the text and links that its recipient sees, and those that they may see."""

import re

from msgspec import Struct
from msgspec.structs import replace

from milterd.mail.budget import Budget
from milterd.mail.choice import choose
from milterd.mail.html.page import Page
from milterd.mail.html.values import SHOWN
from milterd.mail.invitations import read_invitation
from milterd.mail.parts import MAX_TAILS, TAIL_BYTES, Outline, Part

MAX_READ_BYTES = 1 << 20
MIN_READ_BYTES = 1000  # Read of each part even after MAX_READ_BYTES.
_STEPS_PER_PART = 20
_ENOUGH_WORDS = 1000  # A page that showed this many before the budget ran out is only long.
_HIDDEN_WORDS = 50  # A preview line has fewer.
_COMPARED_CHARACTERS = 5000
_ADDRESS_IN_CODE = re.compile(r"https?://(?!www\.w3\.org/)[^\s\"'<>]{1,500}")


class Body(Struct):
    texts: list[str] = []
    targets: list[str] = []
    """Of the links and images in HTML."""
    doubtful_texts: list[str] = []
    doubtful_targets: list[str] = []
    sources: list[tuple[bool, str]] = []
    """The texts that all this comes from, each after whether it is a page."""

    def is_blank(self) -> bool:
        return not (self.targets or self.doubtful_texts) and all(text.isspace() or not text for text in self.texts)

    def add(self, other: "Body") -> None:
        self.texts += other.texts
        self.targets += other.targets
        self.doubtful_texts += other.doubtful_texts
        self.doubtful_targets += other.doubtful_targets
        self.sources += other.sources

    def in_doubt(self) -> "Body":
        return Body([], [], self.texts + self.doubtful_texts, self.targets + self.doubtful_targets, self.sources)

    def words(self) -> set[str]:
        return set(" ".join(self.texts)[:_COMPARED_CHARACTERS].lower().split())


class _Reader:
    def __init__(self, signs: set[str], budget: Budget) -> None:
        self._signs = signs
        self._budget = budget
        self._room = MAX_READ_BYTES
        self._tails = 0

    def read(self, part: Part, body: Body) -> Body:
        """Add a part to `body`. Whatever goes wrong with it, the rest of the message is still read."""
        try:
            limit = self._limit(part)
            self._read(part, limit, body)
            if self._tails < MAX_TAILS and (tail := part.tail or (part.body or b"")[limit:][-TAIL_BYTES:]):
                self._read_tail(part, tail, body)
        except Exception:
            self._signs.add("unreadable-part")
        return body

    def _read_tail(self, part: Part, tail: bytes, body: Body) -> None:
        """What was skipped may hide the end of a long part, or may be padding that was meant to push it out."""
        self._tails += 1
        if part.encoding.startswith("base64"):  # It can be decoded only from the start of a line.
            tail = tail.partition(b"\n")[2]
        end = Body()
        self._read(replace(part, body=tail), TAIL_BYTES, end)
        body.add(end.in_doubt())

    def _limit(self, part: Part) -> int:
        """Return how many of a part's bytes may be read, and pay for them."""
        raw = part.body or b""
        limit = max(self._room, MIN_READ_BYTES)
        if part.encoding.startswith("base64"):  # Each run between two paddings is decoded by itself.
            runs = raw.count(b"=", 0, limit) // 3
            limit = limit if runs <= self._budget.left else max(self._budget.left, MIN_READ_BYTES // 10)
            self._budget.left -= min(runs, limit)
        self._room -= min(len(raw), limit)
        self._budget.left -= _STEPS_PER_PART
        return limit

    def _read(self, part: Part, limit: int, body: Body) -> None:
        text, footer = part.text_and_footer(limit)
        if footer and text:
            body.doubtful_texts.append(footer)
        kind = part.attachment_format() if part.is_file else part.type
        if kind == "text/calendar":
            text, html = read_invitation(text)
            if html:
                body.add(self._read_page(html, Body()).in_doubt())
        elif kind in ("text/html", "image/svg+xml"):
            self._read_page(text or footer, body)
            if part.is_file:  # A browser opens it, and runs its scripts.
                body.doubtful_targets += _ADDRESS_IN_CODE.findall(text)
            return
        body.texts.append(text or footer)
        body.sources.append((False, text or footer))

    def _read_page(self, html: str, body: Body, with_comments: bool = True) -> Body:
        page = Page(html, self._budget)
        text, doubtful = page.text()
        body.texts.append(text)
        body.sources.append((True, html))
        if doubtful:
            body.doubtful_texts.append(doubtful)
        for _, target, sight in page.links:
            (body.targets if sight == SHOWN else body.doubtful_targets).append(target)
        for source, _, sight in page.pictures.values():
            (body.targets if sight == SHOWN else body.doubtful_targets).append(source)
        # Most programs show the labels in place of images at first, so a message can be made of them alone.
        labels = " ".join([label for _, label, _ in page.pictures.values()])
        if len(labels) - len(page.pictures) > len(text) - text.count(" ") and labels.strip():
            body.doubtful_texts.append(labels)
        if page.hides_more_words_than(_HIDDEN_WORDS):
            self._signs.add("hidden-text")
        if not page.is_complete and len(text.split(maxsplit=_ENOUGH_WORDS)) <= _ENOUGH_WORDS:
            self._signs.add("too-complex")
        if with_comments and page.for_outlook:
            for_outlook = self._read_page(page.for_outlook, Body(), with_comments=False)
            body.add(for_outlook if body.is_blank() else for_outlook.in_doubt())
        return body


def _agree(one: Body, other: Body) -> bool:
    words, other_words = one.words(), other.words()
    return 2 * len(words & other_words) >= max(len(words), len(other_words))


def read_body(outline: Outline, signs: set[str], budget: Budget) -> Body:
    """Adds the signs of disguise and damage that it meets to `signs`."""
    choice, reader, body = choose(outline), _Reader(signs, budget), Body()
    for part in choice.shown:
        reader.read(part, body)
    if choice.rivals:
        rival = Body()
        for part in choice.rivals:
            reader.read(part, rival)
        if not _agree(body, rival):
            body = body.in_doubt()
        body.add(rival.in_doubt())
    if choice.aside:
        asides = [reader.read(part, Body()) for part in choice.aside]
        # Where a message has nothing else, such as a bare invitation, the recipient does see it.
        has_other_files = any(part.body is None and not part.type.startswith("message/") for part in outline.parts)
        is_alone = body.is_blank() and not has_other_files and all(aside.texts == asides[0].texts for aside in asides)
        for aside in asides[:1] if is_alone else [aside.in_doubt() for aside in asides]:
            body.add(aside)
    for part in outline.parts:
        if part.pdf_text or part.pdf_links:  # We cannot tell which of its text a viewer shows.
            source = (False, " ".join([part.pdf_text, *part.pdf_links]))
            body.add(Body([], [], [part.pdf_text], list(part.pdf_links), [source]))
    return body
