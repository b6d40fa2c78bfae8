"""What both kinds of digest share: their headers, and showing a sender's words so that nothing in them is a link."""

import re
import socket
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import formatdate, make_msgid

from milterd.mail.readable import readable
from milterd.quarantine.index import Summary

_MAX_FIELD_CHARACTERS = 70
# Mail programs make a link of anything like a URL, a host name or a network path, also in plain text.
_AFTER_SCHEME = re.compile(r"(?<=[a-z]:)(?=\S)|(?<=\\)(?=\\)", re.IGNORECASE)
_DOT_IN_HOST = re.compile(
    r"(?<=\S)[.\u3002\uff0e\uff61](?=[\u00ad\u200b-\u200f]*[a-z0-9])|(?<=\S)\.(?=\w)", re.IGNORECASE
)
_DECIMAL = re.compile(r"\W*\d[\d,]*\.\d+\W*")
_PLAIN_ADDRESS = re.compile(r"(?!.*www\.)[a-z0-9_+=-]+(\.[a-z0-9_+=-]+)*@[a-z0-9.-]+", re.IGNORECASE)
# A long header that is folded is encoded, which would spoil the address in List-Unsubscribe.
_POLICY = SMTPUTF8.clone(cte_type="7bit", refold_source="none")


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_FIELD_CHARACTERS else text[: _MAX_FIELD_CHARACTERS - 3] + "..."


def without_links(text: str) -> str:
    """Return one short line, in which a mail program finds no link to offer."""
    words = _AFTER_SCHEME.sub(" ", readable(text[:200])).split(" ")
    return _shortened(" ".join(word if _DECIMAL.fullmatch(word) else _DOT_IN_HOST.sub("[.]", word) for word in words))


def shown_address(address: str) -> str:
    is_plain = len(address) <= _MAX_FIELD_CHARACTERS and _PLAIN_ADDRESS.fullmatch(address)
    return address if is_plain else without_links(address)


def shown_author(summary: Summary) -> str:
    """The address is always shown, however long a name the sender chose."""
    address = summary.author_address or summary.sender
    name = summary.author.rpartition("<")[0].strip(' "')
    return f"{without_links(name)} <{shown_address(address)}>" if name else shown_address(address) or "<>"


def new_digest(author: str, recipients: list[str], subject: str, text: str, now: float) -> EmailMessage:
    host = socket.gethostname()
    mail = EmailMessage(_POLICY)
    mail.set_raw("From", author)
    mail.set_raw("To", ",\r\n ".join(recipients))
    mail.set_raw("Subject", subject)
    mail.set_raw("Date", formatdate(now, localtime=True))
    mail.set_raw("Message-ID", make_msgid(domain=host))
    mail.set_raw("Auto-Submitted", "auto-generated")
    mail.set_raw("X-Auto-Response-Suppress", "All")
    mail.set_content(text, cte="7bit" if text.isascii() else None)  # An encoding would break the lines of links.
    return mail


def options_for(recipients: list[str]) -> list[str]:
    return [] if "".join(recipients).isascii() else ["SMTPUTF8"]
