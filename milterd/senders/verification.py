"""Find proof that a message's one From address is true, within a time limit. No header's word is taken for it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from milterd.decisions.adjustments import UNKNOWN
from milterd.errors import MilterdError
from milterd.mail.addresses import domain_of
from milterd.mail.headers import Header
from milterd.system.threads import TimeLimit

log = logging.getLogger(__name__)

MAX_SECONDS = 2.5
MAX_AT_ONCE = 500
"""This holds for each process. A message beyond it is not checked."""
VERIFIED = ("dkim", "spf")

_places = threading.BoundedSemaphore(MAX_AT_ONCE)


class Claim(NamedTuple):
    """A From address, with all that could prove it."""

    author: str
    headers: Sequence[Header] = ()
    body: Callable[[], Iterable[bytes]] = tuple
    """It raises MilterdError if the body was not kept."""
    sender: str = ""
    client_address: str = ""
    """It is empty if SPF would prove nothing."""

    def pieces(self) -> Iterator[bytes]:
        yield from self.body()


def _verify(claim: Claim, nameservers: Sequence[str], deadline: float) -> str:
    # These libraries take memory and time to load, and a site may never need them.
    from milterd.senders.dkim_check import check_dkim
    from milterd.senders.resolver import Resolver
    from milterd.senders.spf_check import check_spf

    resolver, domain = Resolver(nameservers, deadline - time.monotonic()), domain_of(claim.author)
    try:
        by_dkim = check_dkim(resolver, domain, claim.headers, claim.pieces())
    except (MilterdError, OSError, ValueError):  # The body was not kept, or its file has been closed.
        by_dkim = "not-checked"
    if by_dkim in VERIFIED or not claim.client_address:
        return by_dkim
    by_spf = check_spf(resolver, domain, claim.sender, claim.client_address)
    return by_spf if by_spf in (*VERIFIED, *UNKNOWN) else by_dkim


def verify(claim: Claim, nameservers: Sequence[str], limit: TimeLimit | None = None) -> str:
    """Return one of VERIFIED, or of DOUBTS. The wait is taken off `limit`.

    Each check has a thread of its own. In a pool, messages whose DNS is dead would make the others wait.
    """
    if not claim.author:
        return "no-single-from"
    # Half of what is left is spared, since the message may yet have to be held.
    started, seconds = time.monotonic(), min(MAX_SECONDS, limit.seconds / 2) if limit else MAX_SECONDS
    if seconds <= 0 or not _places.acquire(blocking=False):
        return "not-checked"
    results = ["dns-failed"]

    def run() -> None:
        try:
            results.append(_verify(claim, nameservers, started + seconds))
        except Exception:
            log.exception("verifying a sender failed")
            results.append("not-checked")
        finally:
            _places.release()

    thread = threading.Thread(target=run, name="verify", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The process may have no more threads.
        _places.release()
        return "not-checked"
    thread.join(seconds)
    if limit:
        limit.seconds -= time.monotonic() - started
    return results[-1]
