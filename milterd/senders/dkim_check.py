"""Check the DKIM signatures (RFC 6376) that could prove a message's From domain."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import itemgetter

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

from milterd.mail.addresses import canonical, domain_of
from milterd.mail.headers import Header
from milterd.senders.dmarc import is_aligned, is_domain, is_within, may_align
from milterd.senders.resolver import Lookups

MAX_SIGNATURES = 4
"""So many of the From domain's own signatures are tried, from among the first _MAX_SEEN."""
_MAX_SEEN = 20
_MAX_SIGNATURE_BYTES = 8192
_RSA_BITS = range(1024, 8193)
_CLOCK_SKEW_SECONDS = 300

_ALGORITHMS = ("rsa-sha256", "ed25519-sha256")  # RFC 8301 withdrew SHA-1.
# A signature covers the last header of a name, but a mail program shows the first.
_SHOWN_ONCE = ("from", "to", "cc", "subject", "reply-to", "content-type", "content-transfer-encoding")
_SPACES = re.compile(rb"  +")
_SUBJECT_TAG = re.compile(rb"\A ?(?:\[[^]]*+]|\*++[^*]*+\*++|\w++:)")
_SIGNATURE_VALUE = re.compile(rb"(;\s*+b\s*+=)[^;]*+")

Tags = dict[str, str]
HeadersByName = dict[str, list[Header]]
PublicKey = rsa.RSAPublicKey | ed25519.Ed25519PublicKey


def hash_body(pieces: Iterable[bytes], relaxed: bool) -> str:
    """Hash a body in canonical form (RFC 6376, 3.4). It ignores `l=`, so only a signature of the whole body matches."""
    digest, is_empty = hashlib.sha256(), True
    unsettled = b""  # A last space or CR may prove to be the end of its line.
    line_ends = 0  # Those at the end of the body do not count.
    for piece in chain(pieces, [b"\r\n"]):
        text = unsettled + piece
        if relaxed:
            text = _SPACES.sub(b" ", text.replace(b"\t", b" "))
        settled = text.removesuffix(b"\r").removesuffix(b" ")
        unsettled = text[len(settled) :]
        lines = settled.replace(b"\r\n", b"\n")
        if relaxed:
            lines = lines.replace(b" \n", b"\n")
        if content := lines.rstrip(b"\n"):
            digest.update(b"\r\n" * line_ends + content.replace(b"\n", b"\r\n"))
            line_ends, is_empty = 0, False
        line_ends += len(lines) - len(content)
    if not (relaxed and is_empty):
        digest.update(b"\r\n")
    return base64.b64encode(digest.digest()).decode()


def _tags(text: bytes) -> Tags:
    """White space means nothing in any value that is used here. A list that repeats a tag counts as empty."""
    pairs = [pair.partition("=")[::2] for pair in b"".join(text.split()).decode(errors="replace").split(";") if pair]
    tags = dict(pairs)
    return tags if len(tags) == len(pairs) else {}


@lru_cache(512)
def _read_key(record: bytes) -> tuple[PublicKey, list[str]] | None:
    """Return the key and its flags, unless the record is malformed, revoked, or not for mail and SHA-256 (3.6.1)."""
    tags = _tags(record)
    services, digests = tags.get("s", "*").lower().split(":"), tags.get("h", "sha256").lower().split(":")
    if tags.get("v", "DKIM1") != "DKIM1" or {"*", "email"}.isdisjoint(services) or "sha256" not in digests:
        return None
    try:
        data, flags = base64.b64decode(tags.get("p", "") + "=="), tags.get("t", "").lower().split(":")
        if tags.get("k") == "ed25519":
            return ed25519.Ed25519PublicKey.from_public_bytes(data), flags
        key = serialization.load_der_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return (key, flags) if isinstance(key, rsa.RSAPublicKey) and key.key_size in _RSA_BITS else None


def _relaxed(name: str, value: bytes) -> bytes:
    return name.lower().encode() + b":" + b" ".join(value.split())


def _simple(name: str, value: bytes) -> bytes:
    return name.encode() + b":" + value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _untagged(header: Header) -> Header:
    return (header[0], _SUBJECT_TAG.sub(b"", header[1])) if header[0].lower() == "subject" else header


class Signature:
    """One DKIM-Signature header. What takes time is worked out once, however often the check is started again."""

    def __init__(self, header: Header, headers: HeadersByName, body_hash: Callable[[bool], str]) -> None:
        self._header, self._headers, self._tags = header, headers, _tags(header[1])
        self.domain = canonical("@" + self._tags.get("d", ""))[1:]
        self._signer = domain_of(self._tags.get("i", "")) or self.domain
        self.key_name = f"{self._tags.get('s', '')[:255].lower()}._domainkey.{self.domain}"
        self.signed_names = self._tags.get("h", "").lower().split(":")
        self._header_form, _, self._body_form = self._tags.get("c", "simple").lower().partition("/")
        self._body_hash, self._result = body_hash, ""
        self.was_genuine = False
        """The domain did sign these headers, though the body or a tag in the subject may have been added since."""

    def check(self, dns: Lookups, from_domain: str, received: float) -> str:
        """Return "dkim", or the doubt that remains. The body is read only if the headers are truly signed."""
        if not is_aligned(dns, from_domain, self.domain, "adkim"):
            return "no-proof"
        if not self._result:
            is_usable = is_domain(self.key_name) and self._is_well_formed(received)
            self._result = self._check(dns.records(self.key_name) if is_usable else ())
        return self._result

    def signed_values(self, name: str) -> list[bytes]:
        return [value for _, value in self._headers.get(name, ())] if name in self.signed_names else []

    def _is_well_formed(self, received: float) -> bool:
        expiry = self._tags.get("x", "")
        return (
            self._tags.get("v") == "1"
            and self._tags.get("a", "").lower() in _ALGORITHMS
            and "from" in self.signed_names
            and is_within(self._signer, self.domain)
            and (not expiry or (expiry.isdecimal() and float(expiry) + _CLOCK_SKEW_SECONDS >= received))
        )

    def _check(self, records: Sequence[bytes]) -> str:
        unused = {name: self._headers[name].copy() for name in self._headers.keys() & self.signed_names}
        if "dkim-signature" in unused:
            unused["dkim-signature"].remove(self._header)
        signed = [unused[name].pop() for name in self.signed_names if unused.get(name)]
        keys = list(filter(None, map(_read_key, records[:2])))
        flags = next((flags for key, flags in keys if self._signs(key, signed)), None)
        self.was_genuine = flags is not None or any(self._signs(key, list(map(_untagged, signed))) for key, _ in keys)
        if flags is None or ("s" in flags and self._signer != self.domain):
            return "bad-signature"
        if any(map(unused.get, _SHOWN_ONCE)):
            return "partly-signed"
        if self._body_hash(self._body_form == "relaxed") != self._tags.get("bh"):
            return "partly-signed" if "l" in self._tags else "bad-signature"
        return "weak-proof" if "y" in flags else "dkim"

    def _signs(self, key: PublicKey, signed: list[Header]) -> bool:
        name, value = self._header
        fields = [*signed, (name, _SIGNATURE_VALUE.sub(itemgetter(1), b";" + value)[1:])]
        form = _relaxed if self._header_form == "relaxed" else _simple
        text = b"\r\n".join([form(*field) for field in fields])
        try:
            signature = base64.b64decode(self._tags.get("b", "") + "==")
            if isinstance(key, rsa.RSAPublicKey):
                key.verify(signature, text, padding.PKCS1v15(), hashes.SHA256())
            else:
                key.verify(signature, hashlib.sha256(text).digest())
        except (InvalidSignature, ValueError):
            return False
        return True


def own_signatures(fields: Sequence[Header], body: Callable[[], Iterable[bytes]], from_domain: str) -> list[Signature]:
    headers: HeadersByName = {}
    for field in fields:
        headers.setdefault(field[0].lower(), []).append(field)
    body_hash = cache(lambda relaxed: hash_body(body(), relaxed))
    seen = headers.get("dkim-signature", [])[:_MAX_SEEN]
    signatures = [Signature(header, headers, body_hash) for header in seen if len(header[1]) <= _MAX_SIGNATURE_BYTES]
    return [signature for signature in signatures if may_align(from_domain, signature.domain)][:MAX_SIGNATURES]
