"""Check that DNS can verify senders, and that each blocklist works."""

from collections.abc import Iterator
from functools import partial

from milterd.config import Config
from milterd.dangers.blocklists import Blocklist, RefusedError, client_lists, domain_lists
from milterd.dangers.troubles import BLOCKLIST_FIX
from milterd.doctor.findings import Finding, ok, warning
from milterd.senders.resolver import DnsError, Lookups


def _check_blocklist(blocklist: Blocklist, dns: Lookups) -> Finding:
    """RFC 5782, 5 has every list name one test entry, and leave out another."""
    try:
        if blocklist.lists(dns, blocklist.always_listed):
            return ok("blocklist", f"{blocklist.name} answers its test entries")
    except RefusedError as error:
        return warning("blocklist", str(error), BLOCKLIST_FIX)
    except DnsError as error:
        return warning("blocklist", f"{blocklist.name} cannot be asked ({error}), so it flags nothing", BLOCKLIST_FIX)
    fix = "check its name, and whether it lists clients or domains; a list may also ignore a public resolver"
    return warning("blocklist", f"{blocklist.name} lacks its test entry, {blocklist.always_listed}", fix)


def check_resolver(config: Config) -> Iterator[Finding]:
    nameservers = config.dns.nameservers
    names = ", ".join(nameservers) or "the system's resolver"
    try:
        Lookups(nameservers).run(lambda dns: dns.records("_dmarc.example.com"))
    except DnsError as error:
        message = f"{names} cannot look up names ({error}), so no sender can be verified and no forgery is tagged"
        yield warning("dns", message, "mend it, or name a working resolver in dns.nameservers")
        return
    yield ok("dns", f"{names} answers")
    for blocklist in (*client_lists(config.dns), *domain_lists(config.dns)):
        yield Lookups(nameservers).run(partial(_check_blocklist, blocklist))
