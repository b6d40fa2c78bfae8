"""DNS look-ups that share one deadline."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import dns.exception
import dns.name
import dns.nameserver
import dns.resolver

from milterd.config import parse_nameserver

_SECONDS_PER_TRY = 2.0
_UDP_BYTES = 1232


class DnsError(Exception):
    """The name servers could not say whether the record exists."""


class DnsTimeoutError(DnsError):
    pass


class Resolver:
    """It keeps no cache: look-ups are rare, and the site's own resolver has one."""

    def __init__(self, nameservers: Sequence[str], seconds: float) -> None:
        self._nameservers, self._deadline = nameservers, time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @cached_property
    def _resolver(self) -> dns.resolver.Resolver:
        resolver = dns.resolver.Resolver(configure=not self._nameservers)
        addresses = map(parse_nameserver, self._nameservers or map(str, resolver.nameservers))
        resolver.nameservers = [dns.nameserver.Do53Nameserver(host, port) for host, port in addresses]
        resolver.use_edns(payload=_UDP_BYTES)
        # A dead first server must leave time to ask the next.
        resolver.timeout = _SECONDS_PER_TRY / len(resolver.nameservers)
        return resolver

    def records(self, name: str, kind: str) -> list[Any]:
        """A name that does not exist, or that cannot exist, has none."""
        try:
            absolute = dns.name.from_text(name)
        except (dns.exception.DNSException, ValueError):
            return []
        try:
            answer = self._resolver.resolve(absolute, kind, lifetime=self.seconds_left, raise_on_no_answer=False)
        except dns.resolver.NXDOMAIN:
            return []
        except dns.exception.Timeout:
            raise DnsTimeoutError("no answer came in time") from None
        except (dns.exception.DNSException, OSError) as error:
            raise DnsError(str(error)) from None
        # The server that has answered is asked first from now on, so that a dead one is waited for only once.
        answered = dns.nameserver.Do53Nameserver(answer.nameserver or "", answer.port or 0)
        self._resolver.nameservers = sorted(self._resolver.nameservers, key=lambda server: str(server) != str(answered))
        return list(answer)

    def texts(self, name: str) -> list[bytes]:
        return [b"".join(record.strings) for record in self.records(name, "TXT")]
