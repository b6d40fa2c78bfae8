"""Hand mail to the listener at `quarantine.smtp`, and tell exactly which recipients it accepted."""

import re
import smtplib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from milterd.config import QuarantineConfig
from milterd.errors import MilterdError
from milterd.mail.addresses import ip_address_of
from milterd.quarantine.index import some_of
from milterd.quarantine.spool import HeldEnvelope
from milterd.system.sockets import parse_host_port

TIMEOUT_SECONDS = 60
BANNER_WORD = "milterd-release"
"""A listener that greets with this word runs the site's checks, and must be told each message's original client."""
_GREETING = "[127.0.0.1]"  # Many sites refuse a host name that has no domain, or that is their own.
_HOST_NAME = re.compile(r"(?!.{256})[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})+")
# The extension that each parameter needs. Others, such as SIZE and AUTH, described the first session only.
_EXTENSIONS = {"BODY": "8bitmime", "SMTPUTF8": "smtputf8"} | dict.fromkeys(("RET", "ENVID", "NOTIFY", "ORCPT"), "dsn")


class Unreachable(MilterdError):
    """The listener cannot take any mail now."""


class Interrupted(Unreachable):
    """The listener hung up or fell silent in the middle of one message. It may yet take others."""


class Unanswered(Interrupted):
    """The listener failed while it had a message, so nobody knows whether it took that one."""


class Receipt(NamedTuple):
    accepted: list[str]
    refused: dict[str, str]
    """Each with the server's answer."""

    @property
    def refusals(self) -> str:
        return some_of([f"{recipient}: {answer}" for recipient, answer in self.refused.items()])


def _answer(code: int, text: bytes | str) -> str:
    return f"{code} {' '.join((text if isinstance(text, str) else text.decode(errors='replace')).split())[:300]}"


def _name_client(session: smtplib.SMTP, held: HeldEnvelope) -> None:
    """Have Postfix treat the session as the original client's, so that a DKIM signer does not take it for local."""
    address, greeting = "[UNAVAILABLE]", _GREETING
    if parsed := ip_address_of(held.client_address):
        address = f"IPv6:{parsed}" if parsed.version == 6 else str(parsed)
        greeting = f"[{address}]"
    # The reverse name was not kept. Without one, reject_unknown_reverse_client_hostname would now refuse it.
    name, reverse_name = "[UNAVAILABLE]", "unknown.invalid"
    if _HOST_NAME.fullmatch(held.client_name):
        name = reverse_name = greeting = held.client_name
    code, text = session.docmd(f"XCLIENT ADDR={address} NAME={name} REVERSE_NAME={reverse_name}")
    if code == 501:
        raise MilterdError(f"the mail server does not take its client ({_answer(code, text)})", "check inet_protocols")
    if code != 220:
        raise Unreachable(
            f"the listener at quarantine.smtp refused XCLIENT ({_answer(code, text)})",
            "give it -o smtpd_authorized_xclient_hosts=127.0.0.1",
        )
    session.ehlo(held.helo if _HOST_NAME.fullmatch(held.helo) else greeting)


def _command(session: smtplib.SMTP, start: str, address: str, options: Sequence[str]) -> str:
    """Return the refusal, if any. smtplib's own `mail` and `rcpt` would rewrite an unusual address."""
    kept = [option for option in options if session.has_extn(_EXTENSIONS.get(option.split("=")[0].upper(), "?"))]
    line = " ".join([f"{start}:<{address}>", *kept])
    if "\r" in line or "\n" in line:
        return "501 the address holds a line break"
    code, text = session.docmd(line)
    return "" if code // 100 == 2 else _answer(code, text)


def _data(session: smtplib.SMTP, data: bytes) -> str:
    """Return the refusal, if any."""
    try:
        code, text = session.data(data)
    except smtplib.SMTPDataError as error:
        return _answer(error.smtp_code, error.smtp_error)
    except OSError as error:
        raise Unanswered(
            f"the mail server did not say whether it took the message ({error.strerror or error})",
            "see in the mail log whether it was delivered, before you send it again",
        ) from None
    return "" if code // 100 == 2 else _answer(code, text)


class SmtpClient:
    """Connects at first use, and keeps the connection while all goes well."""

    def __init__(self, listener: str | None) -> None:
        self._listener = listener
        self._session: smtplib.SMTP | None = None
        self._is_reusable = False

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(OSError):
                session.putcmd("QUIT")
            session.close()

    def _connect(self, held: HeldEnvelope | None) -> smtplib.SMTP:
        if self._listener is None:
            fix = "set it to the listener for released mail, like 127.0.0.1:10026"
            raise Unreachable("quarantine.smtp is not set", fix)
        self._session = session = smtplib.SMTP(local_hostname=_GREETING, timeout=TIMEOUT_SECONDS)
        code, banner = session.connect(*parse_host_port(self._listener))
        if code != 220:
            raise smtplib.SMTPException(_answer(code, banner))
        session.ehlo_or_helo_if_needed()
        session.command_encoding, self._is_reusable = "utf-8", True
        if held and BANNER_WORD.encode() in banner:
            self._is_reusable = False  # Postfix takes only one XCLIENT.
            _name_client(session, held)
        return session

    def send(
        self,
        recipients: Sequence[str],
        data: bytes,
        held: HeldEnvelope | None = None,
        before_data: Callable[[list[str]], object] = lambda _: None,
    ) -> Receipt:
        """Send held mail with its envelope, or else our own with the null sender, so that nothing answers it.

        The data has CRLF line ends. `before_data` is told which recipients may have the message from then on.
        """
        own_options = [] if "".join(recipients).isascii() else ["SMTPUTF8"]
        sender, options = (held.sender, held.sender_options) if held else ("", own_options)
        can_go_on, fault = False, Unreachable
        try:
            session = self._session or self._connect(held)
            fault = Interrupted
            refusal = _command(session, "MAIL FROM", sender, options)
            parameters = held.recipients if held else {}
            answers = {to: refusal or _command(session, "RCPT TO", to, parameters.get(to, ())) for to in recipients}
            if accepted := [to for to in answers if not answers[to]]:
                before_data(accepted)
                answers |= dict.fromkeys(accepted, _data(session, data))
            # Servers slow down a client that has had many refusals.
            can_go_on = self._is_reusable and not any(answers.values())
        except OSError as error:
            cause = f"cannot send to {self._listener}: {error.strerror or error}"
            raise fault(cause, "check that the mail server listens there, and see its log") from None
        finally:
            if not can_go_on:
                self.close()
        return Receipt([to for to in answers if not answers[to]], {to: answers[to] for to in answers if answers[to]})


def own_mail_client(config: QuarantineConfig) -> SmtpClient:
    return SmtpClient(config.digest_smtp or config.smtp)
