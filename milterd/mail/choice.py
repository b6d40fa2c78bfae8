"""Which of a message's parts a mail program shows."""

from collections import defaultdict

from msgspec import Struct

from milterd.mail.parts import TOP, Outline, Part

_DISPLAYED_TYPES = ("text/plain", "text/html", "text/enriched", "text/richtext")
_SHORT_BYTES = 200


class Choice(Struct):
    shown: list[Part]
    aside: list[Part]
    """What only some programs show, or only on a click: attachments, invitations, and text of unusual types."""
    rivals: list[Part]
    """Versions that follow the HTML one. Some programs show the last version, and others prefer HTML."""


def _is_displayed(part: Part) -> bool:
    return part.type in _DISPLAYED_TYPES and not (part.is_file or part.is_aside)


def _has_text(part: Part) -> bool:
    return bool(part.body and (len(part.body) > _SHORT_BYTES or part.content().strip()))


class _Chooser:
    """A version is the list of the indexes of the parts that one child of a multipart/alternative holds."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._parts = parts = outline.parts
        self._readable = {at for at, part in enumerate(parts) if _has_text(part)}
        self._displayed = {at for at in self._readable if _is_displayed(parts[at])}
        self._dropped: set[int] = set()
        self._rivals: set[int] = set()

    def choose(self) -> Choice:
        if self._outline.containers:
            self._follow_containers()
        else:
            self._follow_numbers()
        parts, kept = self._parts, sorted(self._readable - self._dropped - self._rivals)
        return Choice(
            [parts[at] for at in kept if at in self._displayed],
            [parts[at] for at in kept if at not in self._displayed],
            [parts[at] for at in sorted(self._rivals - self._dropped)],
        )

    def _follow_numbers(self) -> None:
        """Tokenizer 2 stored only which parts belong to one multipart/alternative, and read the HTML among them."""
        parts = self._parts
        rich = {parts[at].alternative for at in self._displayed if parts[at].type == "text/html"} - {0}
        self._dropped = {
            at for at in self._displayed if parts[at].alternative in rich and parts[at].type != "text/html"
        }

    def _follow_containers(self) -> None:
        children: defaultdict[int, list[list[int]]] = defaultdict(list)
        for at, part in enumerate(self._parts):
            children[part.parent].append([at])
        for number, container in reversed(list(enumerate(self._outline.containers))):
            versions = sorted(children[number])
            if container.type == "multipart/alternative":
                self._choose_version(number, versions)
            inside = [at for version in versions for at in version if at not in self._dropped]
            if container.is_aside:
                self._displayed.difference_update(inside)
            if inside and container.parent != TOP:
                children[container.parent].append(inside)

    def _choose_version(self, number: int, versions: list[list[int]]) -> None:
        parts = self._parts
        with_text = [version for version in versions if not self._displayed.isdisjoint(version)]
        if not with_text:
            return
        last = with_text[-1]
        with_html = [version for version in with_text if any(parts[at].type == "text/html" for at in version)]
        chosen = with_html[-1] if with_html and not self._is_rich(number, last) else last
        if chosen is not last:
            self._rivals |= self._displayed.intersection(last)
        elif not self._is_rich(number, last) and parts[versions[-1][0]].type.startswith("image/"):
            self._displayed.difference_update(last)
        for version in versions:
            if version is not chosen and version is not last:
                self._dropped.update(at for at in version if not self._is_invitation_or_file(parts[at]))

    def _is_rich(self, number: int, version: list[int]) -> bool:
        """Tell whether it is HTML or a multipart, which every program prefers to the versions before it."""
        part = self._parts[version[0]]
        if part.parent == number:
            return part.type == "text/html"
        return self._outline.containers[part.parent].type.startswith("multipart/")

    @staticmethod
    def _is_invitation_or_file(part: Part) -> bool:
        return part.is_file or part.type == "text/calendar"


def choose(outline: Outline) -> Choice:
    parts = outline.parts
    if len(parts) == 1 and not outline.containers and _is_displayed(parts[0]):
        return Choice(parts, [], [])
    return _Chooser(outline).choose()
