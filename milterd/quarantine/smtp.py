"""Hand mail to the listener at `quarantine.smtp`, and tell exactly which recipients it accepted."""

import ipaddress
import re
import smtplib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from milterd.config import QuarantineConfig
from milterd.errors import MilterdError
from milterd.system.sockets import HostPort, parse_host_port

TIMEOUT_SECONDS = 60
BANNER_WORD = "milterd-release"
"""A listener that greets with this word runs the site's checks, and must be told each message's original client."""
_GREETING = "[127.0.0.1]"  # Many sites refuse a host name that has no domain, or that is their own.
_HOST_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})+")
# The extension that each parameter needs. Others, such as SIZE and AUTH, described the first session only.
_EXTENSIONS = {"BODY": "8bitmime", "SMTPUTF8": "smtputf8"} | dict.fromkeys(("RET", "ENVID", "NOTIFY", "ORCPT"), "dsn")


class Unreachable(MilterdError):
    """The listener cannot take any mail now."""


class Interrupted(Unreachable):
    """The listener hung up or fell silent in the middle of one message. It may yet take others."""


class Unanswered(Interrupted):
    """The listener failed while it had a message, so nobody knows whether it took that one."""


class Mail(NamedTuple):
    """Each address comes with its ESMTP parameters, and the data has CRLF line ends."""

    sender: str
    options: Sequence[str]
    recipients: Mapping[str, Sequence[str]]
    data: bytes
    client: tuple[str, str, str] | None = None
    """The address, the name and the HELO name of the machine that a held message came from."""


class Receipt(NamedTuple):
    accepted: list[str]
    refused: dict[str, str]
    """Each with the server's answer."""

    @property
    def refusals(self) -> str:
        shown = [f"{recipient}: {answer}" for recipient, answer in list(self.refused.items())[:3]]
        return ", ".join(shown) + (f", and {len(self.refused) - 3} more" if len(self.refused) > 3 else "")


def _answer(code: int, text: bytes | str) -> str:
    return f"{code} {' '.join((text if isinstance(text, str) else text.decode(errors='replace')).split())[:300]}"


def _name_client(session: smtplib.SMTP, client_address: str, client_name: str, helo: str) -> None:
    """Have Postfix treat the session as the original client's, so that a DKIM signer does not take it for local."""
    address = name = "[UNAVAILABLE]"
    greeting = _GREETING
    with suppress(ValueError):
        parsed = ipaddress.ip_address(client_address.partition("%")[0])
        address = f"IPv6:{parsed}" if parsed.version == 6 else str(parsed)
        greeting = f"[{address}]"
    if _HOST_NAME.fullmatch(client_name) and len(client_name) < 256:
        name = greeting = client_name
    if _HOST_NAME.fullmatch(helo) and "." in helo:
        greeting = helo
    # The reverse name was not kept. Without one, reject_unknown_reverse_client_hostname would now refuse it.
    reverse_name = "unknown.invalid" if name == "[UNAVAILABLE]" else name
    code, text = session.docmd(f"XCLIENT ADDR={address} NAME={name} REVERSE_NAME={reverse_name}")
    if code == 501:
        raise MilterdError(f"the mail server does not take its client ({_answer(code, text)})", "check inet_protocols")
    if code != 220:
        raise Unreachable(
            f"the listener at quarantine.smtp refused XCLIENT ({_answer(code, text)})",
            "give it -o smtpd_authorized_xclient_hosts=127.0.0.1",
        )
    session.ehlo(greeting)


class SmtpClient:
    """Connects at first use, and keeps the connection while all goes well."""

    def __init__(self, listener: str | None) -> None:
        self._listener = listener
        self._session: smtplib.SMTP | None = None
        self._has_named_client = False

    @property
    def address(self) -> HostPort:
        if self._listener is None:
            raise Unreachable(
                "quarantine.smtp is not set", "set it to the listener for released mail, like 127.0.0.1:10026"
            )
        return parse_host_port(self._listener)

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(OSError):
                session.putcmd("QUIT")
            session.close()

    def _connect(self, client: tuple[str, str, str] | None = None) -> smtplib.SMTP:
        if self._session is None:
            self._session = session = smtplib.SMTP(local_hostname=_GREETING, timeout=TIMEOUT_SECONDS)
            code, banner = session.connect(*self.address)
            if code != 220:
                raise smtplib.SMTPException(_answer(code, banner))
            session.ehlo_or_helo_if_needed()
            session.command_encoding = "utf-8"
            self._has_named_client = bool(client and BANNER_WORD.encode() in banner)
            if client and self._has_named_client:
                _name_client(session, *client)
        return self._session

    def _command(self, start: str, address: str, options: Sequence[str]) -> str:
        """Return the refusal, if any. smtplib's own `mail` and `rcpt` would rewrite an unusual address."""
        session = self._connect()
        kept = [option for option in options if session.has_extn(_EXTENSIONS.get(option.split("=")[0].upper(), "?"))]
        line = " ".join([f"{start}:<{address}>", *kept])
        if "\r" in line or "\n" in line:
            return "501 the address holds a line break"
        code, text = session.docmd(line)
        return "" if code // 100 == 2 else _answer(code, text)

    def _transact(self, mail: Mail, before_data: Callable[[list[str]], object]) -> Receipt:
        if refusal := self._command("MAIL FROM", mail.sender, mail.options):
            return Receipt([], dict.fromkeys(mail.recipients, refusal))
        answers = {to: self._command("RCPT TO", to, options) for to, options in mail.recipients.items()}
        accepted = [to for to, refusal in answers.items() if not refusal]
        refused = {to: refusal for to, refusal in answers.items() if refusal}
        if not accepted:
            return Receipt([], refused)
        before_data(accepted)
        try:
            code, text = self._connect().data(mail.data)
        except smtplib.SMTPDataError as error:
            return Receipt([], refused | dict.fromkeys(accepted, _answer(error.smtp_code, error.smtp_error)))
        except OSError as error:
            raise Unanswered(
                f"{self.address} did not say whether it took the message ({error.strerror or error})",
                "see in the mail log whether it was delivered, before you send it again",
            ) from None
        if code // 100 != 2:
            return Receipt([], refused | dict.fromkeys(accepted, _answer(code, text)))
        return Receipt(accepted, refused)

    def send(self, mail: Mail, before_data: Callable[[list[str]], object] = lambda _: None) -> Receipt:
        """`before_data` is told which recipients may have the message from then on."""
        can_go_on, fault = False, Unreachable
        try:
            self._connect(mail.client)
            fault = Interrupted
            receipt = self._transact(mail, before_data)
            # Servers slow down a client that has had many refusals, and Postfix takes only one XCLIENT.
            can_go_on = not (receipt.refused or self._has_named_client)
        except OSError as error:
            cause = f"cannot send to {self.address}: {error.strerror or error}"
            raise fault(cause, "check that the mail server listens there, and see its log") from None
        finally:
            if not can_go_on:
                self.close()
        return receipt

    def send_own(self, recipients: Sequence[str], data: bytes) -> Receipt:
        """Send mail that milterd wrote. It has the null sender, so that nothing answers it."""
        options = [] if "".join(recipients).isascii() else ["SMTPUTF8"]
        return self.send(Mail("", options, dict.fromkeys(recipients, ()), data))


def own_mail_client(config: QuarantineConfig) -> SmtpClient:
    return SmtpClient(config.digest_smtp or config.smtp)
