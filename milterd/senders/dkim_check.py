"""Look for a DKIM signature that proves a message's From domain. dkimpy checks the signature itself."""

import base64
import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import dkim

from milterd.mail.addresses import canonical
from milterd.mail.headers import Header
from milterd.senders.alignment import are_related, is_aligned
from milterd.senders.resolver import DnsError, Resolver

MAX_SIGNATURES = 4
"""So many of the From domain's own signatures are tried, from among the first _MAX_SEEN."""
_MAX_SEEN = 20
# Some of dkimpy's steps take quadratic time. These limits are far above what a signer writes.
_MAX_SIGNATURE_BYTES = 8192
_MAX_SIGNED_HEADERS = 500
_LONG_BLANK = re.compile(rb"\s{100}")

_ALGORITHMS = (b"rsa-sha256", b"ed25519-sha256")  # RFC 8301 withdrew SHA-1.
# A signature covers the last header of a name, but a mail program shows the first.
_SHOWN_ONCE = (b"subject", b"reply-to", b"content-type", b"content-transfer-encoding")
_SPACES = re.compile(rb"  +")
_QUIET = logging.Logger(__name__, logging.CRITICAL)  # A stranger's bad key is no error of ours.


class BodyHash:
    """The hash of a body in canonical form (RFC 6376, 3.4), taken piece by piece.

    dkimpy would copy a whole body several times, and take quadratic time over a long run of spaces. It would also
    stop at the length that `l=` gives, whereas this hash matches only a signature that covers everything.
    """

    def __init__(self, relaxed: bool) -> None:
        self._relaxed, self._hash = relaxed, hashlib.sha256()
        self._unsettled = b""  # A last space or CR may prove to be the end of its line.
        self._line_ends = 0  # Those at the end of the body do not count.
        self._is_empty = True

    def feed(self, piece: bytes) -> None:
        text = self._unsettled + piece
        if self._relaxed:
            text = _SPACES.sub(b" ", text.replace(b"\t", b" "))
        settled = text.removesuffix(b"\r").removesuffix(b" ")
        self._unsettled = text[len(settled) :]
        lines = settled.replace(b"\r\n", b"\n")
        if self._relaxed:
            lines = lines.replace(b" \n", b"\n")
        if content := lines.rstrip(b"\n"):
            self._hash.update(b"\r\n" * self._line_ends + content.replace(b"\n", b"\r\n"))
            self._line_ends, self._is_empty = 0, False
        self._line_ends += len(lines) - len(content)

    def finish(self) -> bytes:
        self.feed(b"\r\n")
        if not (self._relaxed and self._is_empty):
            self._hash.update(b"\r\n")
        return base64.b64encode(self._hash.digest())


class _Signature(NamedTuple):
    header: Header
    tags: dict[bytes, bytes]
    domain: str

    @property
    def is_relaxed(self) -> bool:
        return self.tags.get(b"c", b"").endswith(b"/relaxed")

    @property
    def signed_names(self) -> list[bytes]:
        return [name.strip().lower() for name in self.tags.get(b"h", b"").split(b":")]


def _own_signatures(headers: Sequence[Header], from_domain: str) -> Iterator[_Signature]:
    for header in islice((header for header in headers if header[0].lower() == "dkim-signature"), _MAX_SEEN):
        if len(header[1]) <= _MAX_SIGNATURE_BYTES and not _LONG_BLANK.search(header[1]):
            with suppress(dkim.InvalidTagValueList):
                tags = dkim.parse_tag_value(header[1])
                domain = canonical("@" + tags.get(b"d", b"").decode(errors="replace"))[1:]
                if are_related(from_domain, domain):
                    yield _Signature(header, tags, domain)


def _as_dkimpy_has_it(header: Header) -> tuple[bytes, bytes]:
    return header[0].encode(), header[1].replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") + b"\r\n"


def _signs_headers(signature: _Signature, headers: Sequence[tuple[bytes, bytes]], key: bytes) -> bool:
    verifier = dkim.DKIM(logger=_QUIET)
    verifier.headers = headers
    tags = {name: value for name, value in signature.tags.items() if name != b"bh"}  # The body has been checked.
    try:
        dkim.validate_signature_fields(signature.tags)
        field = _as_dkimpy_has_it(signature.header)
        return bool(verifier.verify_sig(tags, signature.signed_names, field, lambda *_, **__: key))
    except Exception:  # dkimpy lets errors of many types out when a key or a signature is malformed.
        return False


def _check(resolver: Resolver, signature: _Signature, headers: Sequence[Header], body_hash: bytes) -> str:
    tags, signed = signature.tags, Counter(signature.signed_names)
    if b"".join(tags.get(b"bh", b"").split()) != body_hash:
        return "partly-signed" if b"l" in tags else "bad-signature"
    covered = [_as_dkimpy_has_it(header) for header in headers if header[0].lower().encode() in signed]
    if tags.get(b"a") not in _ALGORITHMS or len(covered) > _MAX_SIGNED_HEADERS:
        return "bad-signature"
    present = Counter(name.lower() for name, _ in covered)
    if not signed[b"from"] or any(present[name] > signed[name] for name in _SHOWN_ONCE):
        return "partly-signed"
    keys = resolver.texts(f"{tags.get(b's', b'').decode(errors='replace')}._domainkey.{signature.domain}")
    return "dkim" if any(_signs_headers(signature, covered, key) for key in keys[:2]) else "bad-signature"


def check_dkim(resolver: Resolver, from_domain: str, headers: Sequence[Header], body: Iterable[bytes]) -> str:
    """Return "dkim", or the doubt that remains. The body is read only if the From domain has signed."""
    signatures = list(islice(_own_signatures(headers, from_domain), MAX_SIGNATURES))
    if not signatures:
        return "no-proof"
    hashers = {signature.is_relaxed: BodyHash(signature.is_relaxed) for signature in signatures}
    for piece in body:
        if resolver.seconds_left <= 0:
            return "not-checked"
        for hasher in hashers.values():
            hasher.feed(piece)
    body_hashes = {relaxed: hasher.finish() for relaxed, hasher in hashers.items()}
    doubts = []
    for signature in signatures:
        try:
            result = _check(resolver, signature, headers, body_hashes[signature.is_relaxed])
            if result == "dkim" and is_aligned(resolver, from_domain, signature.domain, b"adkim"):
                return result
        except DnsError:
            result = "dns-failed"
        doubts.append("no-proof" if result == "dkim" else result)
    return "dns-failed" if "dns-failed" in doubts else doubts[0]
