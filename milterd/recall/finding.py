"""Find a message's copies: in Dovecot's folders, or else in the log of decisions."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import NamedTuple

from milterd.corrections.rule_making import network_of
from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.addresses import domain_of, mailbox_of
from milterd.mail.outline import split_message
from milterd.mailboxes import dovecot
from milterd.mailboxes.imap import Account, Criteria, Folder, Unread
from milterd.recall.likeness import Traits, reads_alike, why_no_copy
from milterd.storage.site import Site

SECONDS_BEFORE = 7 * 86_400
"""Copies are sought from so long before the message until now."""
_MAX_DECISIONS = 100_000
_USERS_AT_ONCE = 4
_MAX_LINKS_SOUGHT = 3
_SPARE_BYTES = 5000  # A copy that came another way may have so much more in its headers.


class Found(NamedTuple):
    """A message in a user's folder that reads like the one to recall."""

    user: str
    folder: Folder
    uid: int
    guid: str
    """Dovecot's name for it, which stays when it is moved."""
    is_read: bool
    junk: str
    """The name of the user's Junk folder, or nothing if they have none."""
    traits: Traits
    why_left: str = ""
    """It is empty for a copy."""

    @property
    def is_to_move(self) -> bool:
        return not self.why_left and self.folder.role not in ("junk", "trash")


def _same_client(one: Record, other: Record) -> bool:
    return network_of(one.origin or one.client) == network_of(other.origin or other.client) != ""


def logged_copies(site: Site, record: Record) -> list[Record]:
    """Without the text, a copy is what has the same Message-ID, or the same author and client. The oldest is first."""
    with site.database.reading() as connection:
        terms = filter(None, (record.message_id, record.author))
        found = {other.reference: other for term in terms for other in history.search(connection, term, _MAX_DECISIONS)}
    return [
        other
        for _, other in sorted((found | {record.reference: record}).items())
        if (other.author, other.reply_to, other.login) == (record.author, record.reply_to, record.login)
        and other.time > record.time - SECONDS_BEFORE
        and (other.message_id == record.message_id != "" or _same_client(other, record) or other is record)
    ]


def _criteria(record: Record, raw: bytes, phish: Traits) -> Criteria:
    """Have Dovecot pass over the mail that has neither a header of the phish nor its links."""
    content = b" ".join(part.content() for part in split_message(raw).parts).lower()
    links = [link for link in sorted(phish.links) if _can_be_sought(link) and link.encode() in content]
    headers = [("FROM", phish.domain), ("SUBJECT", phish.subject), ("HEADER", "Reply-To", phish.reply_to)]
    a_header_or = [word for test in headers if _can_be_sought(test[-1]) for word in ("OR", *test)]
    if links:  # Reading bodies is most of the work, and Dovecot knows a message's size without that.
        tests = [("SMALLER", str(2 * len(raw) + _SPARE_BYTES)), *(("BODY", link) for link in links[:_MAX_LINKS_SOUGHT])]
    else:
        tests = [("NOT", "ALL")] if a_header_or else []
    recent: Criteria = ["SINCE", date.fromtimestamp(record.time - SECONDS_BEFORE), "UNDELETED"]
    return [*recent, *(word for test in tests for word in (*a_header_or, *test))]


def _can_be_sought(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


def _search(account: Account, criteria: Criteria, phish: Traits) -> Iterator[Found | MilterdError]:
    try:
        with closing(account):
            folders = account.folders()
            junk = min((folder.name for folder in folders if folder.role == "junk"), key=_junk_order, default="")
            for folder in folders:
                if folder.role in ("sent", "drafts", "view"):
                    continue
                uids = account.search(folder, account.open(folder), criteria)
                if not uids or account.is_view(folder):
                    continue
                for fetched in account.messages(folder, uids):
                    if isinstance(fetched, Unread):
                        yield fetched.error
                    elif reads_alike(phish, traits := Traits.of(fetched.raw)):
                        for uid, facts in account.fetch(folder, [fetched.uid], "X-GUID", "FLAGS").items():
                            guid, is_read = facts[b"X-GUID"], b"\\Seen" in facts[b"FLAGS"]
                            guid = guid.decode() if isinstance(guid, bytes) else str(guid)
                            yield Found(account.name, folder, uid, guid, is_read, junk, traits)
    except MilterdError as error:
        yield error


def _junk_order(name: str) -> tuple[bool, str]:
    return not name.endswith("Junk"), name


def _judged(site: Site, record: Record, phish: Traits, found: Found) -> Found:
    traits = found.traits
    with site.database.reading() as connection:
        own = history.find(connection, traits.reference)
        if not own and traits.message_id:  # The site's own mail gets no header from us.
            own = next(iter(history.search(connection, traits.message_id, 1)), None)
    is_own_mail = own.action == "skip" if own else domain_of(traits.author) == domain_of(found.user)
    why_left = why_no_copy(phish, traits, bool(own and _same_client(own, record)), is_own_mail)
    return found._replace(why_left=why_left, traits=traits._replace(reference=own.reference if own else ""))


def find_copies(site: Site, record: Record, raw: bytes, config: Path | None) -> tuple[list[Found], list[MilterdError]]:
    """Search every user's folders, but for Sent and Drafts. The errors tell what could not be searched."""
    phish, errors = Traits.of(raw), []
    try:
        accounts = dovecot.accounts(config)
    except MilterdError as error:
        cause = f"only the logged recipients' folders were searched: {error.cause}"
        errors.append(MilterdError(cause, "let Dovecot's user database list all users"))
        users = [mailbox_of(to) for copy in logged_copies(site, record) for to in copy.recipients if to.isprintable()]
        accounts = dovecot.accounts(config, users)
    criteria = _criteria(record, raw, phish)
    with ThreadPoolExecutor(_USERS_AT_ONCE) as pool:
        searches = pool.map(lambda account: list(_search(account, criteria, phish)), accounts)
        results = [result for search in searches for result in search]
    errors += [result for result in results if isinstance(result, MilterdError)]
    return [_judged(site, record, phish, result) for result in results if isinstance(result, Found)], errors
