"""Ask DNS blocklists (RFC 5782) about a client's address and about hosts."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from milterd.config import DnsConfig
from milterd.dangers.lookalikes import registered_domain
from milterd.dangers.troubles import Trouble
from milterd.decisions.adjustments import Adjustment
from milterd.mail.addresses import canonical, ip_address_of
from milterd.senders.dmarc import is_domain
from milterd.senders.relayed import is_private
from milterd.senders.resolver import DnsError, Lookups
from milterd.storage.layout import Store

MAX_HOSTS = 40
# A list says that it refuses to answer by 127.0.0.1, by 127.255.255.x, or by 255 at the end. An address outside
# 127.0.0.0/8 comes from a list that has lapsed, or from a resolver that makes answers up.
_LISTING = re.compile(r"127\.(?!0\.0\.1\Z|255\.)\d+\.\d+\.(?!255\Z)\d+")
_ACCOUNT_KEY = re.compile(r"\A\w{20,}\.")


class RefusedError(Exception):
    """The list's answers cannot be believed."""


class Blocklist(NamedTuple):
    zone: str
    always_listed: str
    never_listed: str

    @property
    def name(self) -> str:
        """A subscriber's key is left out, since recipients can read the name."""
        return _ACCOUNT_KEY.sub("", self.zone)

    def lists(self, dns: Lookups, entry: str) -> bool:
        if not (answers := dns.records(f"{entry}.{self.zone}", "A")):
            return False
        if not all(map(_LISTING.fullmatch, answers)):
            raise RefusedError(f"the blocklist {self.name} refuses to answer ({answers[0]}), so it flags nothing")
        if any(map(_LISTING.fullmatch, dns.records(f"{self.never_listed}.{self.zone}", "A"))):
            raise RefusedError(f"the blocklist {self.name} lists everything, so it flags nothing")
        return True


def client_lists(config: DnsConfig) -> list[Blocklist]:
    return [Blocklist(zone, "2.0.0.127", "1.0.0.127") for zone in config.client_blocklists]


def domain_lists(config: DnsConfig) -> list[Blocklist]:
    return [Blocklist(zone, "test", "invalid") for zone in config.domain_blocklists]


class Question(NamedTuple):
    blocklist: Blocklist
    entry: str
    shown: str


def questions_about(config: DnsConfig, client: str, hosts: Iterable[str]) -> list[Question]:
    """Some lists name hosts, and others only registered domains, so both are asked for."""
    questions = []
    if (address := ip_address_of(client)) and not is_private(client):
        entry = address.reverse_pointer.rsplit(".", 2)[0]
        questions += [Question(blocklist, entry, str(address)) for blocklist in client_lists(config)]
    if config.domain_blocklists:
        spelled = (canonical(f"@{host}")[1:] for host in hosts)
        named = [host for host in spelled if is_domain(host) and "." in host and not ip_address_of(host)]
        names = list(dict.fromkeys((*map(registered_domain, named), *named)))[:MAX_HOSTS]
        questions += [Question(blocklist, name, name) for blocklist in domain_lists(config) for name in names]
    return questions


def find_listing(dns: Lookups, store: Store, questions: Iterable[Question]) -> Adjustment | None:
    found, refusals = None, dict[str, str]()
    for blocklist, entry, shown in questions:
        try:
            if blocklist.lists(dns, entry) and not found:
                found = Adjustment("blocklist", detail=f"{shown} is listed by {blocklist.name}")
            refusals.setdefault(blocklist.zone, "")
        except RefusedError as error:
            refusals[blocklist.zone] = str(error)
        except DnsError:
            continue
    for zone, refusal in refusals.items():
        Trouble(store, zone).note(refusal)
    return found
