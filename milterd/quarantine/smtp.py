"""Hand mail to the listener at `quarantine.smtp`, and tell exactly which recipients it accepted."""

import smtplib
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from milterd.config import QuarantineConfig
from milterd.errors import MilterdError
from milterd.system.sockets import parse_host_port

TIMEOUT_SECONDS = 60
# The extension that each parameter needs. Others, such as SIZE and AUTH, described the first session only.
_EXTENSIONS = {"BODY": "8bitmime", "SMTPUTF8": "smtputf8"} | dict.fromkeys(("RET", "ENVID", "NOTIFY", "ORCPT"), "dsn")


class Unreachable(MilterdError):
    """The listener cannot take any mail now."""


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


class SmtpClient:
    """Connects at first use, and keeps the connection while all goes well."""

    def __init__(self, config: QuarantineConfig) -> None:
        if config.smtp is None:
            raise MilterdError(
                "quarantine.smtp is not set", "set it to a listener without milters, like 127.0.0.1:10026"
            )
        self._address = parse_host_port(config.smtp)
        self._session: smtplib.SMTP | None = None

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(OSError):
                session.putcmd("QUIT")
            session.close()

    def _connect(self) -> smtplib.SMTP:
        if self._session is None:
            self._session = smtplib.SMTP(*self._address, socket.gethostname(), TIMEOUT_SECONDS)
            self._session.ehlo_or_helo_if_needed()
            self._session.command_encoding = "utf-8"
        return self._session

    def _command(self, start: str, address: str, options: Sequence[str]) -> str:
        """Return the refusal, if any. smtplib's own `mail` and `rcpt` would rewrite an unusual address."""
        session = self._connect()
        kept = [option for option in options if session.has_extn(_EXTENSIONS.get(option.split("=")[0].upper(), "?"))]
        line = " ".join([f"{start}:<{address}>", *kept])
        if "\r" in line or "\n" in line:
            return "the address holds a line break"
        code, text = session.docmd(line)
        return "" if code // 100 == 2 else _answer(code, text)

    def _transact(
        self, sender: str, options: Sequence[str], recipients: Mapping[str, Sequence[str]], message: bytes
    ) -> Receipt:
        if refusal := self._command("MAIL FROM", sender, options):
            return Receipt([], dict.fromkeys(recipients, refusal))
        answers = {to: self._command("RCPT TO", to, to_options) for to, to_options in recipients.items()}
        accepted = [to for to, refusal in answers.items() if not refusal]
        refused = {to: refusal for to, refusal in answers.items() if refusal}
        if not accepted:
            return Receipt([], refused)
        try:
            code, text = self._connect().data(message)
        except smtplib.SMTPDataError as error:
            return Receipt([], refused | dict.fromkeys(accepted, _answer(error.smtp_code, error.smtp_error)))
        if code // 100 != 2:
            return Receipt([], refused | dict.fromkeys(accepted, _answer(code, text)))
        return Receipt(accepted, refused)

    def send(
        self, sender: str, options: Sequence[str], recipients: Mapping[str, Sequence[str]], message: bytes
    ) -> Receipt:
        """Send a message that has CRLF line ends. Each address comes with its ESMTP parameters."""
        try:
            receipt = self._transact(sender, options, recipients, message)
        except OSError as error:
            self.close()
            raise Unreachable(
                f"cannot send to {self._address}: {error.strerror or error}",
                "check that the mail server listens at quarantine.smtp",
            ) from None
        if receipt.refused:
            self.close()  # Servers slow down, and then hang up on, a client that has had many refusals.
        return receipt
