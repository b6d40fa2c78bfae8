"""Tell whether a domain that DKIM or SPF has proved speaks for the From domain, as DMARC (RFC 7489) defines it."""

import re
from functools import cache
from typing import Any

from milterd.senders.resolver import DnsError, DnsTimeoutError, Resolver


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList  # Most mail is signed by its very domain, and never needs the list.

    return PublicSuffixList()


def _organization(domain: str) -> str:
    return _suffix_list().privatesuffix(domain) or domain


def are_related(domain: str, other: str) -> bool:
    """Tell whether they are the same, or lie under one registered domain. This needs no DNS."""
    if not re.fullmatch(r"[a-z0-9_.-]{1,253}", other):  # DNS would read a backslash in another way than we do.
        return False
    if domain == other:
        return True
    return domain.split(".")[-2:] == other.split(".")[-2:] and _organization(domain) == _organization(other)


def is_aligned(resolver: Resolver, from_domain: str, related_domain: str, tag: bytes) -> bool:
    """A related domain will do, unless the From domain's DMARC record sets `tag`, adkim or aspf, to strict."""
    if from_domain == related_domain:
        return True
    for domain in dict.fromkeys((from_domain, _organization(from_domain))):
        try:
            texts = resolver.texts(f"_dmarc.{domain}")
        except DnsTimeoutError:
            raise
        except DnsError:  # DMARC leaves this case to the receiver. The proof itself has been looked up and is sound.
            continue
        if policies := [text for text in texts if re.match(rb"v\s*=\s*DMARC1\b", text)]:
            return not re.search(rb";\s*%b\s*=\s*s\b" % tag, policies[0], re.IGNORECASE)
    return True
