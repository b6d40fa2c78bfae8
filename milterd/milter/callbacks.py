"""The milter protocol's callbacks. They collect bytes and apply edits; Service does the rest on other threads.

They use pymilter's low-level module, and ask the MTA not to wait for replies: that halves the cost of a message.
"""

import logging
import time
from typing import Any

import milter

from milterd.decisions.records import new_reference
from milterd.errors import MilterdError
from milterd.filtering.pipeline import Service
from milterd.filtering.policy import Decision, Scan
from milterd.learning.reports import SPAM_TRAP
from milterd.mail.headers import is_verdict_header
from milterd.milter.incoming import BATCH_BYTES, MAX_RECIPIENTS, Transit
from milterd.quarantine.spool import HeldEnvelope
from milterd.text import printable

log = logging.getLogger(__name__)

Context = Any
NOREPLY: int = milter.NOREPLY
CONTINUE: int = milter.CONTINUE
_ACTIONS = milter.ADDHDRS | milter.CHGHDRS
_OPTIONS = (
    (milter.P_NOHELO | milter.P_NODATA | milter.P_NOEOH | milter.P_NOUNKNOWN)
    | (milter.P_NR_CONN | milter.P_NR_MAIL | milter.P_NR_RCPT | milter.P_NR_HDR | milter.P_NR_BODY)
    | milter.P_HDR_LEADSPC
)
_HEADER_OVERHEAD = 16  # Counted for each header, so that the limit on bytes also limits their number.


class Session:
    """One connection from the MTA, which serves one SMTP client."""

    __slots__ = ("client", "client_name", "space", "transit")

    def __init__(self, keeps_leading_space: bool) -> None:
        self.space = " " if keeps_leading_space else ""
        self.client = self.client_name = ""
        self.transit: Transit | None = None


def negotiate(context: Context, options: list[int]) -> int:
    options[:] = options[0] & _ACTIONS, options[1] & _OPTIONS, 0, 0
    context.setpriv(Session(bool(options[1] & milter.P_HDR_LEADSPC)))
    return CONTINUE


def _connect(context: Context, name: str, _family: int, address: object) -> int:
    session = context.getpriv()
    session.client_name = name
    session.client = address[0] if isinstance(address, tuple) else ""
    return NOREPLY


def _recipient(context: Context, *arguments: bytes) -> int:
    transit = context.getpriv().transit
    if len(transit.recipients) < MAX_RECIPIENTS:
        transit.recipients.append(arguments)
    else:
        transit.cannot_hold = "it has too many recipients"
    return NOREPLY


def _header(context: Context, name: str, value: bytes) -> int:
    transit = context.getpriv().transit
    transit.header_room -= len(name) + len(value) + _HEADER_OVERHEAD
    if transit.header_room > 0:
        transit.headers.append((name, value))
    else:
        transit.cannot_hold = "its headers are too large"
        if is_verdict_header(name.lower()):  # It must still be removed.
            transit.headers.append((name, b""))
    return NOREPLY


def _body(context: Context, chunk: bytes) -> int:
    transit = context.getpriv().transit
    transit.chunks.append(chunk)
    transit.chunk_bytes += len(chunk)
    if transit.chunk_bytes >= BATCH_BYTES:
        transit.pass_batch()
    return NOREPLY


def _macro(context: Context, name: str) -> str | None:
    try:
        value: str | None = context.getsymval(name)
    except UnicodeDecodeError:
        return "?"
    return value


def _address(arguments: tuple[bytes, ...], errors: str = "replace") -> str:
    return arguments[0][:1000].decode(errors=errors).strip().removeprefix("<").removesuffix(">")


class Callbacks:
    def __init__(self, service: Service) -> None:
        self._service = service

    def install(self) -> None:
        # By default an exception answers 451, or in a callback without a reply leaves the MTA waiting.
        milter.set_exception_policy(CONTINUE)
        milter.set_connect_callback(_connect)
        milter.set_envfrom_callback(self._mail)
        milter.set_envrcpt_callback(_recipient)
        milter.set_header_callback(_header)
        milter.set_body_callback(_body)
        milter.set_eom_callback(self._end)
        milter.set_abort_callback(self._forget)
        milter.set_close_callback(self._forget)

    def _mail(self, context: Context, *arguments: bytes) -> int:
        self._forget(context)
        transit = context.getpriv().transit = Transit(self._service, arguments, bool(_macro(context, "{auth_authen}")))
        self._service.in_flight.add(transit)
        return NOREPLY

    def _forget(self, context: Context) -> int:
        session = context.getpriv()
        if session and session.transit:
            session.transit.close()
            self._service.in_flight.discard(session.transit)
            session.transit = None
        return CONTINUE

    def _end(self, context: Context) -> int:
        try:
            return self._conclude(context, context.getpriv())
        except milter.error:
            log.warning("%s: the MTA hung up before our answer", printable(_macro(context, "i")))
        except Exception:
            log.exception("%s: delivering unscanned after an error", printable(_macro(context, "i")))
            self._service.counters.count("unscanned")
        finally:
            self._forget(context)
        return CONTINUE

    def _conclude(self, context: Context, session: Session) -> int:
        service, policy, transit = self._service, self._service.policy, session.transit
        assert transit
        started, reference = time.monotonic(), new_reference()
        queue_id = _macro(context, "i") or "NOQUEUE"  # Postfix has none before DATA.
        sender, recipients = _address(transit.sender), [_address(to) for to in transit.recipients]
        skip_reason = policy.reason_to_skip(session.client, transit.authenticated)
        scan = service.scan(transit.outline, gtube_only=bool(skip_reason))
        decision = policy.decide(scan, recipients, skip_reason)
        if not (skip_reason or scan.fault or scan.gtube) and policy.is_trapped(sender, recipients):
            self._learn_trapped(transit, queue_id)
        if decision.action == "hold":
            decision = self._hold(session, transit, scan, reference, queue_id)
        seconds = time.monotonic() - started
        service.record(
            reference, decision, scan, transit.headers, seconds, queue_id, session.client, sender, recipients
        )

        if decision.action == "hold":
            return int(milter.DISCARD)
        if decision.action == "reject":
            context.setreply(
                "550", "5.7.1", f"Message refused as spam; if that is wrong, tell postmaster: ref={reference}"
            )
            return int(milter.REJECT)
        edits = policy.edits(decision, scan, reference, transit.headers)
        for name, position in edits.remove:
            context.chgheader(name, position, None)
        if edits.subject is not None:
            context.chgheader("Subject", 1, session.space + edits.subject)
        for name, value in edits.add:
            context.addheader(name, session.space + value)
        return CONTINUE

    def _learn_trapped(self, transit: Transit, queue_id: str) -> None:
        try:
            self._service.learn(transit.outline, True, SPAM_TRAP)
        except (MilterdError, OSError) as error:
            log.warning("%s: reached a spam trap, but was not learned: %s", printable(queue_id), printable(error))

    def _hold(self, session: Session, transit: Transit, scan: Scan, reference: str, queue_id: str) -> Decision:
        """The MTA is told to drop a message only once it is on our disk. Otherwise it is delivered, tagged."""
        service = self._service
        try:
            envelope = HeldEnvelope(
                id=reference,
                host=service.host,
                queue_id=queue_id,
                client_address=session.client,
                client_name=session.client_name,
                sender=_address(transit.sender, "strict"),
                sender_options=[option.decode() for option in transit.sender[1:]],
                recipients={
                    _address(to, "strict"): [option.decode() for option in to[1:]] for to in transit.recipients
                },
                score=scan.score or 0.0,
                model=scan.model,
            )
            service.disk.call(
                service.config.milter.scan_seconds, transit.hold, envelope, b"" if session.space else b" "
            )
        except (MilterdError, OSError, UnicodeDecodeError) as error:
            service.counters.count("hold_failures")
            cause = (
                "its envelope is not UTF-8"
                if isinstance(error, UnicodeDecodeError)
                else getattr(error, "strerror", None)
            )
            return Decision("tag", f"could not hold it: {cause or error}")
        return Decision("hold")
