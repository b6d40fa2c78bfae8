"""A From domain's DMARC policy, and which other domains may speak for it. Both come from DMARCbis's tree walk."""

import re
from collections.abc import Iterator
from functools import lru_cache

from milterd.senders.resolver import Lookups

_MAX_LABELS = 7
_RECORD = re.compile(rb"v\s*=\s*DMARC1\s*(?:;|\Z)")
_TAG = re.compile(r"(?:\A|;)\s*(\w+)\s*=\s*(\w*)")
_DOMAIN = re.compile(r"[a-z0-9_.-]{1,253}")  # DNS would read a backslash in another way than we do.

Tags = dict[str, str]


def is_domain(text: str) -> bool:
    return _DOMAIN.fullmatch(text) is not None


def is_within(domain: str, parent: str) -> bool:
    return domain == parent or domain.endswith(f".{parent}")


@lru_cache(1024)
def _tags(texts: tuple[bytes, ...]) -> Tags:
    """Only a name with exactly one DMARC record has any."""
    records = list(filter(_RECORD.match, texts))
    return dict(_TAG.findall(records[0].decode("latin-1").lower())) if len(records) == 1 else {}


def ask_for_policy(dns: Lookups, domain: str) -> list[str]:
    """Ask at once for the records of the domain and of those above it, and return their names."""
    labels = domain.split(".")
    names = [domain, *(".".join(labels[-count:]) for count in range(min(len(labels) - 1, _MAX_LABELS), 0, -1))]
    for name in names:
        dns.ask(f"_dmarc.{name}")
    return names


def _walk(dns: Lookups, domain: str) -> Iterator[tuple[str, Tags]]:
    """Give each domain that has a record, as far as one that says where organizations part."""
    for name in ask_for_policy(dns, domain):
        if tags := _tags(dns.records(f"_dmarc.{name}")):
            yield name, tags
            if tags.get("psd") in ("y", "n"):
                return


def _organization(dns: Lookups, domain: str) -> str:
    name, tags = [(domain, {}), *_walk(dns, domain)][-1]
    return ".".join(domain.split(".")[-name.count(".") - 2 :]) if tags.get("psd") == "y" else name


def find_policy(dns: Lookups, domain: str) -> Tags:
    """Return the tags of the domain's own record, or of the one that it inherits, or none."""
    if not dns.ask(f"_dmarc.{domain}").has_come:
        ask_for_policy(dns, domain)
    if own := _tags(dns.records(f"_dmarc.{domain}")):
        return own
    found = dict(_walk(dns, domain))
    return found.get(_organization(dns, domain), [*found.values()][-1]) if found else {}


def refuses_unproved_mail(dns: Lookups, domain: str) -> bool:
    """Tell whether the domain asks that mail which fails DMARC be quarantined or rejected."""
    tags = find_policy(dns, domain)
    wanted = tags.get("p")
    if not _tags(dns.records(f"_dmarc.{domain}")):  # The record is that of a domain above.
        wanted = tags.get("sp", wanted)
        if tags.get("np", wanted) != wanted and not dns.answer(domain, "A").name_exists:
            wanted = tags["np"]
    is_trial = tags.get("t") == "y" or tags.get("pct", "100") != "100"  # The next milder policy then holds.
    return wanted == "reject" or (wanted == "quarantine" and not is_trial)


def may_align(from_domain: str, other: str) -> bool:
    """Rule out, with no look-up, a domain that shares no more than the top level with the From domain."""
    return is_domain(other) and from_domain.split(".")[-2:] == other.split(".")[-2:]


def is_aligned(dns: Lookups, from_domain: str, other: str, mode: str) -> bool:
    """Tell whether `other` speaks for the From domain. `mode` names the tag, adkim or aspf, that can forbid that."""
    if other == from_domain or not may_align(from_domain, other):
        return other == from_domain
    if not (policy := find_policy(dns, from_domain)) or policy.get(mode) == "s":
        return False
    # No name outside the organization is asked for, since a forger could make that look-up fail.
    organization = _organization(dns, from_domain)
    return is_within(other, organization) and _organization(dns, other) == organization
