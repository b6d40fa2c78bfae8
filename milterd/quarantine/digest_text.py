"""The words of the mail that the quarantine sends. Nothing from held mail is a link in them. No I/O is done here."""

import re
import secrets
import socket
import time
from collections.abc import Sequence
from email.message import Message
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formatdate, make_msgid
from functools import lru_cache
from html import escape

from milterd.config import QuarantineConfig
from milterd.mail.addresses import domain_of
from milterd.mail.readable import readable
from milterd.quarantine.expiry import readers
from milterd.quarantine.index import HeldMessage, some_of
from milterd.quarantine.links import LINK_DAYS
from milterd.quarantine.summaries import Summary
from milterd.text import counted, local_time, printable

_MAX_FIELD_CHARACTERS = 70
# Mail programs make a link of anything like a URL, a host name or a network path, also in plain text.
_AFTER_SCHEME = re.compile(r"(?<=[a-z]:)(?=\S)|(?<=\\)(?=\\)", re.IGNORECASE)
_DOT_IN_HOST = re.compile(
    r"(?<=\S)[.\u3002\uff0e\uff61](?=[\u00ad\u200b-\u200f]*[a-z0-9])|(?<=\S)\.(?=\w)", re.IGNORECASE
)
_DECIMAL = re.compile(r"\W*\d[\d,]*\.\d+\W*")
_PLAIN_ADDRESS = re.compile(r"(?!.*www\.)[a-z0-9_+=-]+(\.[a-z0-9_+=-]+)*@[a-z0-9.-]+", re.IGNORECASE)
# The newer policies parse each header that they write, which would be half the cost of a digest. No header is folded,
# since that would spoil the address in List-Unsubscribe.
_POLICY = compat32.clone(linesep="\r\n", max_line_length=None)
_HTML = """\
<!DOCTYPE html>
<html lang="en"><head><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><meta name="format-detection" content="telephone=no, email=no">
<title>Held mail</title></head>
<body style="font: 16px/1.4 sans-serif; max-width: 40em; margin: 0 auto; padding: 16px; overflow-wrap: anywhere">
<p>{opening}</p>
<p><a href="{link}" style="display: inline-block; padding: 12px 20px; border-radius: 6px; background: #1d5bbf;
 color: #fff; font-weight: bold; text-decoration: none">Review your held mail</a></p>
{items}
<p style="border-top: 1px solid #8886; padding-top: 12px">{closing}</p>
<p><a href="{link}settings">Stop these digests</a></p>
</body></html>
"""
_HTML_ITEM = '<p style="border-top: 1px solid #8886; margin: 0; padding: 10px 0"><b>{}</b><br>\n{}<br>\n{}</p>'
_KEEP_THE_LINK = f"The link needs no password and works for {LINK_DAYS} days, so do not pass this message on."


@lru_cache(256)  # The remarks on senders repeat.
def without_links(text: str) -> str:
    """Return one line, in which a mail program finds no link to offer."""
    words = _AFTER_SCHEME.sub(" ", readable(text)).split(" ")
    return " ".join(word if _DECIMAL.fullmatch(word) else _DOT_IN_HOST.sub("[.]", word) for word in words)


def _shortened(text: str) -> str:
    return without_links(text if len(text) <= _MAX_FIELD_CHARACTERS else text[: _MAX_FIELD_CHARACTERS - 3] + "...")


def _address(address: str) -> str:
    return address if _PLAIN_ADDRESS.fullmatch(address) else without_links(address)


def _author(summary: Summary) -> str:
    """The address is whole and comes first, whatever name the sender chose."""
    return _address(summary.address) + (f' (calls itself "{_shortened(summary.name)}")' if summary.name else "")


def _remarks(summary: Summary) -> list[str]:
    return [without_links(sentence) for sentence in (summary.standing, *summary.warnings)]


def new_digest(author: str, recipients: list[str], subject: str, text: str, now: float, html: str = "") -> Message:
    mail: Message = MIMEText(text, policy=_POLICY)
    if html:
        parts = [mail, MIMEText(html, "html", "utf-8", policy=_POLICY)]
        mail = MIMEMultipart("alternative", secrets.token_hex(), parts, policy=_POLICY)
    for name, value in (("From", author), ("To", ",\r\n ".join(recipients)), ("Subject", subject)):
        mail[name] = value.encode().decode("ascii", "surrogateescape")  # An address stays UTF-8, as RFC 6532 has it.
    mail["Date"] = formatdate(now, localtime=True)
    mail["Message-ID"] = make_msgid(domain=socket.gethostname())
    mail["Auto-Submitted"] = "auto-generated"
    mail["X-Auto-Response-Suppress"] = "All"
    return mail


def _admins_item(entry: HeldMessage) -> str:
    author = "\n           ".join([_author(entry.summary), *_remarks(entry.summary)])
    return (
        f"{entry.id}  {entry.score:.1f} points  {local_time(entry.time)}\n"
        f"  From:    {author}\n"
        f"  To:      {some_of(list(map(_address, entry.chosen)))}\n"
        f"  Subject: {_shortened(entry.summary.subject)}\n"
    )


def admins_digest(
    config: QuarantineConfig, entries: Sequence[HeldMessage], total: int, left: int, problems: str, now: float
) -> bytes:
    """`total` counts all held mail, and `left` what a later digest must list."""
    expiry = f"Each expires {counted(config.keep_days, 'day')} after it was held."
    if not readers(config):
        expiry = "This digest lets none expire until quarantine.digest_to names a person's address."
    paragraphs = [
        f"{counted(len(entries), 'message')} newly held as spam, the least certain first.\n"
        f"In all, {total:,} await review. {expiry}\n",
        "Use the review page if you run it, or these commands:\n"
        "  milterd quarantine show ID\n"
        "  milterd quarantine release ID    delivers it, and learns it as good mail\n"
        "  milterd quarantine confirm ID    removes it, and learns it as spam\n",
        f"Attention: {printable(problems)}.\n" if problems else "",
        *map(_admins_item, entries),
        f"{left:,} more will be in a later digest.\n" if left else "",
    ]
    subject = f"Quarantine digest: {counted(len(entries), 'held message')} to review"
    author, text = f"milterd <postmaster@{socket.gethostname()}>", "\n".join(filter(None, paragraphs))
    return new_digest(author, list(config.digest_to), subject, text, now).as_bytes()


def _to_recipient(address: str, subject: str, paragraphs: Sequence[str], now: float, html: str = "") -> Message:
    """It comes from the recipient's own domain, which the site's DKIM signer can sign for."""
    author = f"Spam filter <postmaster@{domain_of(address)}>"
    return new_digest(author, [address], subject, "\n\n".join(paragraphs) + "\n", now, html)


def recipients_digest(
    keep_days: int, address: str, link: str, messages: Sequence[tuple[float, Summary]], total: int, now: float
) -> bytes:
    """Each of the messages comes with the time at which it was held."""
    opening = (
        f"The spam filter held back {counted(total, 'new message')} for {address}. "
        "If you want any, you can have it delivered. Otherwise, you need do nothing."
    )
    closing = f"Your page lists {total - len(messages):,} more. " if total > len(messages) else ""
    closing += f"Held mail is deleted after {counted(keep_days, 'day')}. {_KEEP_THE_LINK}"
    items, rows = [], []
    for moment, summary in messages:
        subject, lines = _shortened(summary.subject) or "(no subject)", [_author(summary), *_remarks(summary)]
        when = time.strftime("%a %d %b, %H:%M", time.localtime(moment))
        items.append("Subject: {}\nFrom:    {}\nHeld:    {}".format(subject, "\n         ".join(lines), when))
        rows.append(_HTML_ITEM.format(escape(subject), "<br>\n".join(map(escape, lines)), when))
    paragraphs = [opening, f"Review your held mail:\n{link}", *items, closing, f"Stop these digests:\n{link}settings"]
    html = _HTML.format(opening=escape(opening), link=escape(link), items="\n".join(rows), closing=escape(closing))
    mail = _to_recipient(address, f"{counted(total, 'message')} held as spam", paragraphs, now, html)
    mail["List-Unsubscribe"] = f"<{link}digest-off>"
    if link.lower().startswith("https:"):  # RFC 8058, 3.1.
        mail["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return mail.as_bytes()


def link_mail(address: str, link: str, now: float) -> bytes:
    opening = f"Someone asked for a new link to the held mail of {address}. If it was not you, you need do nothing."
    paragraphs = [opening, f"Review your held mail:\n{link}", _KEEP_THE_LINK]
    return _to_recipient(address, "Your link to your held mail", paragraphs, now).as_bytes()
