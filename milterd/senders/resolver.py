"""DNS for checks that must not hold a thread while they wait. c-ares asks the name servers, many questions at once.

A check is a plain function of `Lookups`. When it needs an answer that has not come, it is dropped, and `Lookups.run`
starts it again once the answer is there. One thread thus runs the checks of all messages, and never waits for DNS.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from milterd.config import parse_nameserver
from milterd.system.threads import ThreadPool, TimeLimit

T = TypeVar("T")

MAX_SECONDS = 2.5
"""So long may one message wait for DNS in all."""
SECONDS_WHILE_SILENT = 0.2
_MIN_TTL = 1  # A burst of mail from one domain shares an answer, even if its TTL is 0.
_MAX_TTL = 3600
_NEGATIVE_TTL = 30  # After that, c-ares still answers from its own cache for as long as the zone allows.
_MAX_CACHED = 10_000
_MAX_CACHED_BYTES = 4096
_VALUE = {"A": "addr", "AAAA": "addr", "MX": "exchange", "PTR": "dname", "TXT": "data"}


class DnsError(Exception):
    """The name servers could not say whether the record exists."""


class Answer:
    """It is filled in when it comes, and shared by all the messages that have asked."""

    __slots__ = ("awaited", "error", "expires", "has_come", "name_exists", "records")

    def __init__(self) -> None:
        self.records: tuple[Any, ...] = ()
        self.has_come, self.name_exists, self.error, self.expires = False, False, "", float("inf")
        self.awaited = threading.Lock()
        self.awaited.acquire()

    def wait(self, seconds: float) -> bool:
        if has_come := self.awaited.acquire(timeout=max(seconds, 0)):
            self.awaited.release()
        return has_come


class NotYetAnsweredError(Exception):
    """The check must be started again."""


class Resolver:
    """Any thread that Python owns may ask it, but no milter callback may."""

    def __init__(self, nameservers: Sequence[str]) -> None:
        self._nameservers = nameservers
        self._cache: dict[tuple[str, str], Answer] = {}
        self.thread = ThreadPool("check")
        self.last_heard = 0.0
        self.is_silent = False
        """A message has waited in vain, and the name servers have answered nothing at all since it began to."""

    @cached_property
    def _channel(self) -> Any:
        import pycares

        addresses = map(parse_nameserver, self._nameservers)
        servers = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses]
        return pycares.Channel(servers=servers or None, timeout=1.0, tries=4, socket_receive_buffer_size=1 << 20)

    def ask(self, name: str, kind: str) -> Answer:
        if (answer := self._cache.get((name, kind))) and answer.expires > time.monotonic():
            return answer
        import pycares

        channel = self._channel
        self._cache.pop((name, kind), None)
        if len(self._cache) >= _MAX_CACHED:
            self._cache = dict(list(self._cache.items())[_MAX_CACHED // 4 :])
        answer = self._cache[name, kind] = Answer()
        code = getattr(pycares, f"QUERY_TYPE_{kind}")
        receive = partial(self._receive, answer, code, _VALUE[kind], threading.get_ident())
        try:
            channel.query(name.encode(errors="replace"), code, callback=receive)
        except pycares.AresError:
            receive(None, pycares.errno.ARES_EBADNAME)
        return answer

    def _receive(self, answer: Answer, code: int, value: str, asker: int, result: Any, error: Any) -> None:
        from pycares import errno

        if answer.has_come:  # pycares reports a question that it cannot send both here and by raising.
            return
        now, ttl = time.monotonic(), _NEGATIVE_TTL
        if result:
            answer.records = tuple(getattr(record.data, value) for record in result.answer if record.type == code)
            is_small = sum(map(len, answer.records)) <= _MAX_CACHED_BYTES
            ttl = max(_MIN_TTL, min([_MAX_TTL, *(record.ttl for record in result.answer)])) if is_small else 0
        elif error not in (errno.ARES_ENOTFOUND, errno.ARES_ENODATA, errno.ARES_EBADNAME):
            answer.error, ttl = str(errno.strerror(error)), 0
        if not answer.error and threading.get_ident() != asker:  # What c-ares has cached comes on the asker's thread.
            self.last_heard, self.is_silent = now, False
        answer.name_exists, answer.expires = error != errno.ARES_ENOTFOUND, now + ttl
        answer.has_come = True
        answer.awaited.release()


@cache
def resolver_for(nameservers: tuple[str, ...], _process_id: int) -> Resolver:
    """A forked child needs threads of its own, and must not close the channel whose sockets its parent still uses."""
    return Resolver(nameservers)


class Lookups:
    """One message's view of DNS. An answer holds for the whole message, however short its TTL."""

    def __init__(self, nameservers: Sequence[str]) -> None:
        self._resolver = resolver_for(tuple(nameservers), os.getpid())
        self._answers: dict[tuple[str, str], Answer] = {}
        self._missing: Answer | None = None
        self._is_overdue = False

    def ask(self, name: str, kind: str = "TXT") -> Answer:
        """Send the question without waiting. A check does so early for all that it knows it will need."""
        if not (answer := self._answers.get((name, kind))):
            answer = self._answers[name, kind] = self._resolver.ask(name, kind)
        return answer

    def answer(self, name: str, kind: str) -> Answer:
        answer = self.ask(name, kind)
        if not answer.has_come:
            self._missing = answer
            raise DnsError("no answer came in time") if self._is_overdue else NotYetAnsweredError
        if answer.error:
            raise DnsError(answer.error)
        return answer

    def records(self, name: str, kind: str = "TXT") -> tuple[Any, ...]:
        """A name that does not exist, or that cannot exist, has none. Texts are bytes, and all else is a string."""
        return self.answer(name, kind).records

    def run(self, check: Callable[["Lookups"], T], limit: TimeLimit | None = None) -> T:
        """Return what the check returns, or raise what it raises, or TimeoutError. The wait is taken off `limit`."""
        resolver, started = self._resolver, time.monotonic()
        # A part of what is left is spared, since the message may yet have to be held.
        deadline = started + (limit.seconds * 0.8 if limit else 60)
        patience = min(SECONDS_WHILE_SILENT if resolver.is_silent else MAX_SECONDS, (deadline - started) * 0.6)
        try:
            while True:
                waiting_since = time.monotonic()
                if self._missing and not self._missing.wait(patience / 2):
                    # Whether a name that no cache holds is answered tells a dead resolver from one sender's dead zone.
                    now = time.monotonic()
                    resolver.thread.call(TimeLimit(deadline - now), resolver.ask, f"probe-{int(now)}", "A")
                    if not self._missing.wait(patience / 2):
                        self._is_overdue, resolver.is_silent = True, resolver.last_heard < started
                patience -= time.monotonic() - waiting_since
                with suppress(NotYetAnsweredError):
                    return resolver.thread.call(TimeLimit(deadline - time.monotonic()), check, self)
        finally:
            if limit:
                limit.seconds -= time.monotonic() - started
