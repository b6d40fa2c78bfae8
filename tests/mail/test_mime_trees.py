"""Generated MIME trees, read by us and by Python's `email`."""

import base64
import email
import email.policy
import itertools
import quopri
import random
import re

from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from tests.mail.support import in_chunks

TEXTS = {
    "utf-8": "żółć",
    "iso-8859-2": "żółć",
    "koi8-r": "привет",
    "utf-16": "привет",
    "shift_jis": "当",
    "cp1252": "é",
}
WORD = re.compile(r"w\d+z")


class Trees:
    def __init__(self, seed):
        self._chance = random.Random(seed)
        self._pick = self._chance.choice
        self._numbers = itertools.count()
        self._closed = [b"unused"]

    def _word(self):
        return f"w{next(self._numbers)}z"

    def _header(self, name, value):
        return self._pick([name, name.lower(), name.upper()]) + self._pick([b": ", b":", b":\n\t"]) + value + b"\n"

    def _parameter(self, name, value):
        forms = [b'%s="%s"' % (name, value), b'%s="%s"' % (name.upper(), value)]
        forms += [
            b'%s*0="%s"; %s*1="%s"' % (name, value[:1], name, value[1:]),
            b'x="; %s=no"; %s="%s"' % (name, name, value),
        ]
        return self._pick([b"; ", b";\n "]) + self._pick(forms + [b"%s=%s" % (name, value)] * value.isalnum())

    def _leaf(self):
        kind = self._pick([b"text/plain", b"text/plain", b"text/html", b"TEXT/HTML", b"application/pdf", b"text/x-y"])
        charset = self._pick(list(TEXTS))
        stale = self._pick(["", "", f"\n--{self._pick(self._closed).decode()}{self._pick(['', '--'])}\n"])
        content = f"{self._word()} {TEXTS[charset]} {stale} {self._word()}".encode(charset)
        encoding = b"base64" if charset == "utf-16" else self._pick([b"8bit", b"Base64", b"quoted-printable"])
        if encoding == b"quoted-printable":
            content = quopri.encodestring(content)
        elif encoding != b"8bit":
            content = base64.encodebytes(content).replace(b"A", self._pick([b"A", b"A ", b"A\n"]))
        headers = [
            self._header(b"Content-Type", kind + self._parameter(b"charset", charset.encode())),
            b"Content-Transfer-Encoding: %s\n" % encoding,
            self._pick(
                [b"", b"", b"", b"--x: y\n", b"Content-Disposition: inline\n", b"Content-Disposition: attachment\n"]
            ),
        ]
        return b"".join(self._chance.sample(headers, 3)) + b"\n" + content

    def entity(self, depth=0):
        if depth > 3 or self._chance.random() < 0.15 * depth + 0.1:
            return self._leaf()
        if self._chance.random() < 0.1:
            return b"Content-Type: message/rfc822\n\nSubject: inner\n" + self.entity(depth + 1)
        boundary = b"%s%dx" % (self._pick([b"b", b"=_a:", b"--", b"a b"]), next(self._numbers))
        kind = b"multipart/" + self._pick([b"mixed", b"alternative", b"alternative", b"related", b"x-y"])
        body = self._pick([b"", self._word().encode() + b"\n"])
        for _ in range(self._chance.randint(1, 3)):
            body += b"--%s%s\n%s\n" % (boundary, self._pick([b"", b" \t"]), self.entity(depth + 1))
        if self._chance.random() < 0.9:
            body += b"--%s--\n" % boundary + self._pick([b"", b"--%s\n\n%s\n" % (boundary, self._word().encode())])
            self._closed.append(boundary)
        return self._header(b"Content-Type", kind + self._parameter(b"boundary", boundary)) + b"\n" + body


def is_text(part):
    return part.get_content_type() in ("text/plain", "text/html") and not part.is_attachment()


def shown_by_the_standard(part):
    """The leaves that RFC 2046 and RFC 2387 have a mail program show."""
    if not part.is_multipart():
        return [part] if is_text(part) else []
    children = [shown_by_the_standard(child) for child in part.get_payload()]
    if part.get_content_subtype() == "alternative":
        return next(filter(None, reversed(children)), [])
    return children[0] if part.get_content_subtype() == "related" else sum(children, [])  # noqa: RUF017


def check(seed):
    """Return how many words we were sure of, and how many the standard shows."""
    raw = Trees(seed).entity().replace(b"\n", b"\r\n" if seed % 2 else b"\n")
    theirs, ours = email.message_from_bytes(raw, policy=email.policy.default), split_message(raw)
    leaves = [part for part in theirs.walk() if not part.is_multipart()]
    parts = [part for part in ours.parts if part.type != "message/rfc822"]
    assert [part.type for part in parts] == [leaf.get_content_type() for leaf in leaves], seed
    for part, leaf in zip(parts, leaves, strict=True):
        if is_text(leaf):
            assert part.text().split() == leaf.get_content().split(), seed
    assert in_chunks(raw, 1 + seed % 50) == ours, seed

    message = read_outline(ours)
    shown = {word for leaf in shown_by_the_standard(theirs) for word in WORD.findall(leaf.get_content())}
    sure = set(WORD.findall(message.text))
    assert shown <= sure | set(WORD.findall(message.doubtful)), seed
    # A message that shows nothing else is read for the one text that it does have.
    assert sure <= shown or not shown, seed
    return len(sure & shown), len(shown)


def test_we_find_the_parts_and_words_that_python_finds():
    sure, shown = map(sum, zip(*map(check, range(300)), strict=True))
    assert sure > 0.6 * shown > 0
