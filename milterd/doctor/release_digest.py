"""Show where the admin's digest goes, since held mail expires only after someone has been told of it."""

from collections.abc import Iterator, Mapping

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, warning
from milterd.quarantine.expiry import readers

_CHECK = "digest"
_UNREAD = ("root", "postmaster", "nobody")
_FIX = "set quarantine.digest_to to the whole address of a person who reads it"


def _described(address: str, ends: list[str]) -> str:
    places = [f"{end}'s mailbox on this server" if end.replace("-", "").isalnum() else end for end in ends]
    return address if ends in ([], [address.lower()]) and "@" in address else f"{address} ({', '.join(places)})"


def check_digest(config: Config, ends: Mapping[str, list[str]]) -> Iterator[Finding]:
    """`ends` gives where each address leads. It is empty if the mail server cannot be asked."""
    if not config.policy.holds_mail:
        return
    addresses, counted = config.quarantine.digest_to, readers(config.quarantine)
    places = ", ".join(_described(to, ends[to]) if ends else to for to in addresses)
    goes = f"the admin's digest goes to {places or 'nobody'}"
    if not counted:
        kept = (
            "mail expires only where a recipient's own digest listed it" if config.web.url else "no held mail expires"
        )
        yield warning(_CHECK, f"{goes}, which does not count as telling anyone, so {kept}", _FIX)
    elif ends and all(end in (*_UNREAD, "/dev/null") for to in counted for end in ends[to]):
        yield failure(_CHECK, f"{goes}, so held mail can expire unseen", _FIX)
    else:
        yield ok(_CHECK, goes)
