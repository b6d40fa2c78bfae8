"""Check for a name server that can verify senders."""

from collections.abc import Iterator

from milterd.config import Config
from milterd.doctor.findings import Finding, ok, warning
from milterd.senders.snapshot import Snapshot
from milterd.senders.verification import MAX_SECONDS
from milterd.storage.layout import Store


def check_resolver(config: Config) -> Iterator[Finding]:
    """A site that has set no name server, and has no sender to verify yet, is asked nothing."""
    snapshot = Snapshot(Store(config.store))
    snapshot.refresh()
    if not (config.dns.nameservers or snapshot.rules or snapshot.hash_files):
        return
    from milterd.senders.resolver import DnsError, Resolver

    names = ", ".join(config.dns.nameservers) or "the system's resolver"
    try:
        Resolver(config.dns.nameservers, MAX_SECONDS).records(".", "NS")
    except DnsError as error:
        message = f"{names} cannot look up names ({error}), so no sender can be verified"
        yield warning("dns", message, "mend it, or name a working resolver in dns.nameservers")
    else:
        yield ok("dns", f"{names} answers")
