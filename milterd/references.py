"""Find the message that a decision's reference names: among held mail, or where Dovecot delivered it."""

from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.addresses import mailbox_of
from milterd.mailboxes import dovecot
from milterd.mailboxes.imap import Account, Criteria, Fetched
from milterd.quarantine import indexing, queries
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.site import Site
from milterd.system.processes import find_program

_SAVE_IT = "save the message from the mail program, and give that file"


def _search(account: Account, record: Record) -> bytes | None:
    """Match our own header, which the milter renews in all incoming mail. Any sender can copy a Message-ID."""
    marks = ["HEADER", "X-Milterd", f"ref={record.reference}"]
    if record.action in ("skip", "hold") and record.message_id:  # The site's own mail, and released mail, is unmarked.
        marks = ["HEADER", "Message-ID", f"<{record.message_id}>", "FROM", record.author]
    criteria: Criteria = ["SINCE", date.fromtimestamp(record.time) - timedelta(1), *marks]
    for folder in sorted(account.folders(), key=lambda folder: folder.role not in ("inbox", "junk")):
        if folder.role not in ("sent", "drafts", "view"):
            for found in account.messages(folder, account.search(folder, account.open(folder), criteria)[-1:]):
                if isinstance(found, Fetched):
                    return found.raw
    return None


def _likely_users(record: Record, dovecot_config: Path | None) -> Iterator[str]:
    """A recipient's login is their address or its first part. An alias may lead to any user."""
    addresses = list(map(mailbox_of, record.recipients))
    yield from addresses
    yield from (address.partition("@")[0] for address in addresses)
    with suppress(MilterdError):  # Not every user database can list its users.
        yield from (account.name for account in dovecot.accounts(dovecot_config))


def _delivered(record: Record, dovecot_config: Path | None) -> bytes:
    if not find_program("doveadm"):
        raise MilterdError(f"the message {record.reference} is not held, and there is no Dovecot to ask", _SAVE_IT)
    tried, errors = set[str](), list[MilterdError]()
    for user in _likely_users(record, dovecot_config):
        if user in tried or not user.isprintable():
            continue
        tried.add(user)
        try:
            with closing(dovecot.DovecotAccount(dovecot_config, user)) as account:
                if raw := _search(account, record):
                    return raw
        except MilterdError as error:
            errors.append(error)
    why = f" ({errors[0].cause})" if errors and len(errors) == len(tried) else ""
    raise MilterdError(f"the message {record.reference} is neither held nor in one of Dovecot's folders{why}", _SAVE_IT)


def decision_of(site: Site, reference: str) -> Record:
    history.hand_over_records(site)
    with site.database.reading() as connection:
        if record := history.find(connection, reference):
            return record
    raise MilterdError(f"{reference} names no file and no recent decision", "`milterd trace` shows the references")


def message_of(site: Site, reference: str, dovecot_config: Path | None = None) -> bytes:
    reference, admin = reference.lower(), Reviewer.admin("")
    indexing.refresh(site, admin)
    for entry in queries.by_ids(site, admin, [reference]):
        if entry.state == "held":
            return queries.read(site, entry)[1]
    record = decision_of(site, reference)
    if record.action in ("reject", "defer"):
        raise MilterdError(f"the message {reference} was refused, so no copy was kept", "ask its sender for it")
    return _delivered(record, dovecot_config)
