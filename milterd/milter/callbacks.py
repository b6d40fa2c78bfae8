"""The milter protocol's callbacks. They collect a message, give it to the pipeline, and pass its result on.

They use pymilter's low-level module, and ask the MTA not to wait for replies: that halves the cost of a message.
"""

import logging
from typing import Any

import milter
from msgspec.structs import replace

from milterd.filtering.pipeline import Pipeline, Result
from milterd.mail.addresses import without_syntax
from milterd.mail.envelope import Envelope
from milterd.milter.incoming import BATCH_BYTES, IncomingMessage, read_command
from milterd.milter.thread_state import forget_thread_state
from milterd.text import printable

log = logging.getLogger(__name__)

Context = Any
NOREPLY: int = milter.NOREPLY
CONTINUE: int = milter.CONTINUE
_PERMISSIONS = milter.ADDHDRS | milter.CHGHDRS | milter.DELRCPT | milter.SETSYMLIST
_OPTIONS = (
    (milter.P_NOEOH | milter.P_NOUNKNOWN)
    | (milter.P_NR_CONN | milter.P_NR_HELO | milter.P_NR_MAIL | milter.P_NR_RCPT | milter.P_NR_HDR | milter.P_NR_BODY)
    | milter.P_HDR_LEADSPC
)
_MAIL_MACROS = "i {auth_authen} {client_addr} {client_name}"  # Sendmail gives the queue ID only with MAIL.
_MAX_HELO_CHARACTERS = 255
_HEADER_OVERHEAD = 16  # This is counted for each header, so that the limit on bytes also limits their number.


class Session:
    """One connection from the MTA, which serves one SMTP client."""

    __slots__ = ("client_address", "client_name", "helo", "message", "space")

    def __init__(self, keeps_leading_space: bool) -> None:
        self.space = " " if keeps_leading_space else ""
        self.client_address = self.client_name = self.helo = ""
        self.message: IncomingMessage | None = None


def negotiate(over_tcp: bool, context: Context, options: list[int]) -> int:
    forget_thread_state()
    # Over TCP, Postfix holds the message back until the envelope is acknowledged. An answer to DATA brings the ACK
    # 40 ms sooner. Sendmail waits once more for it, but has no chroot to keep it off a unix socket.
    wanted = _OPTIONS if over_tcp else _OPTIONS | milter.P_NODATA
    if options[0] & milter.SETSYMLIST:
        # libmilter hangs up on a connect event whose address is "unknown", as Postfix sends after XCLIENT
        # ADDR=[UNAVAILABLE], and the message then passes unseen. Macros tell the same without that risk.
        context.setsymlist(milter.M_ENVFROM, _MAIL_MACROS)
        wanted |= milter.P_NOCONNECT
    options[:] = options[0] & _PERMISSIONS, options[1] & wanted, 0, 0
    context.setpriv(Session(bool(options[1] & milter.P_HDR_LEADSPC)))
    return CONTINUE


def _connect(context: Context, name: str, _family: int, address: object) -> int:
    """Only an MTA that cannot be asked for macros, such as Postfix with milter_protocol = 2, sends this event."""
    session = context.getpriv()
    session.client_name = name
    session.client_address = address[0] if isinstance(address, tuple) else ""
    return NOREPLY


def _helo(context: Context, name: str) -> int:
    context.getpriv().helo = name[:_MAX_HELO_CHARACTERS]
    return NOREPLY


def _recipient(context: Context, *arguments: bytes) -> int:
    context.getpriv().message.add_recipient(arguments, _macro(context, "{rcpt_addr}"), _macro(context, "{rcpt_mailer}"))
    return NOREPLY


def _header(context: Context, name: str, value: bytes) -> int:
    message = context.getpriv().message
    message.header_room -= len(name) + len(value) + _HEADER_OVERHEAD
    if message.header_room > 0:
        message.headers.append((name, message.after_colon + value))
    else:
        message.drop_header(name, value)
    return NOREPLY


def _body(context: Context, chunk: bytes) -> int:
    message = context.getpriv().message
    message.chunks.append(chunk)
    message.chunk_bytes += len(chunk)
    if message.chunk_bytes > BATCH_BYTES:
        message.pass_batch()
    return NOREPLY


def _macro(context: Context, name: str) -> str:
    try:
        return context.getsymval(name) or ""
    except UnicodeDecodeError:
        return "?"


def _answer(context: Context, session: Session, result: Result) -> int:
    action, edits = result.decision.overall.action, result.edits
    if action == "hold":
        return int(milter.DISCARD)
    if action == "reject":
        text = f"Message refused as spam; if that is wrong, tell postmaster: ref={result.reference}"
        context.setreply("550", "5.7.1", text)
        return int(milter.REJECT)
    if action == "defer":
        context.setreply("450", "4.7.1", result.decision.overall.reason)
        return int(milter.TEMPFAIL)
    for recipient in result.decision.held_for:
        # Sendmail looks for the client's spelling. Postfix has dropped any source route or display name.
        for spelling in dict.fromkeys((recipient, without_syntax(recipient))):
            context.delrcpt(f"<{spelling}>")
    for name, position in edits.remove:
        context.chgheader(name, position, None)
    if edits.subject is not None:
        context.chgheader("Subject", 1, session.space + edits.subject)
    position = 0 if edits.leaves_verdicts else -1
    for name, value in edits.add.items():
        context.addheader(name, session.space + value, position)
    return CONTINUE


class Callbacks:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def install(self) -> None:
        # By default an exception answers 451, or in a callback without a reply leaves the MTA waiting.
        milter.set_exception_policy(CONTINUE)
        milter.set_connect_callback(_connect)
        milter.set_helo_callback(_helo)
        milter.set_envfrom_callback(self._mail)
        milter.set_envrcpt_callback(_recipient)
        milter.set_header_callback(_header)
        milter.set_body_callback(_body)
        milter.set_eom_callback(self._end)
        milter.set_abort_callback(self._forget)
        milter.set_close_callback(self._forget)

    def _mail(self, context: Context, *arguments: bytes) -> int:
        session = context.getpriv()
        if session.message:
            self._forget(context)
        if address := _macro(context, "{client_addr}"):
            session.client_address = "" if address == "unknown" else address.removeprefix("IPv6:")
            session.client_name = _macro(context, "{client_name}")
        sender, options, is_exact = read_command(arguments)
        envelope = Envelope(
            queue_id="",
            client_address=session.client_address,
            client_name=session.client_name,
            helo=session.helo,
            login=_macro(context, "{auth_authen}"),
            sender=sender,
            sender_options=options,
        )
        session.message = IncomingMessage(self._pipeline, envelope, is_exact, b"" if session.space else b" ")
        self._pipeline.in_flight.add(session.message)
        return NOREPLY

    def _forget(self, context: Context) -> int:
        session = context.getpriv()
        if session and session.message:
            session.message.close()
            self._pipeline.in_flight.discard(session.message)
            session.message = None
        return CONTINUE

    def _end(self, context: Context) -> int:
        session = context.getpriv()
        queue_id = _macro(context, "i") or "NOQUEUE"  # Postfix has none before DATA.
        try:
            envelope = replace(session.message.envelope, queue_id=queue_id)
            return _answer(context, session, self._pipeline.filter(envelope, session.message))
        except milter.error:
            log.warning("%s: the MTA hung up before our answer", printable(queue_id))
        except Exception:
            log.exception("%s: delivering unscanned after an error", printable(queue_id))
            self._pipeline.counters.count("unscanned")
        finally:
            self._forget(context)
        return CONTINUE
