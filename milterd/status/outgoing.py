"""Tell the admin of the logins whose mail is deferred: in `status`, and by one mail for each stop for spam."""

import logging
import shlex
import socket
import time
from contextlib import closing

from msgspec.structs import replace

from milterd.errors import MilterdError
from milterd.outgoing.sharing import tell_once
from milterd.outgoing.tally import Tally
from milterd.status.notes import Note
from milterd.storage.site import Site

log = logging.getLogger(__name__)

_LOCAL_SMTP = "127.0.0.1:25"  # A site that holds no mail has no listener of its own.


def login_note(tally: Tally) -> Note:
    fix = f"`milterd outgoing resume {shlex.quote(tally.login)}` lets it send again"
    if tally.switch.is_stopped and not tally.switch.by:
        fix = f"change its password and clear its spam from the mail queue; then {fix}"
    return Note(f"{tally.login} is {tally.describe(time.time())}, so its mail is deferred", fix)


def _mail_admin(site: Site, tally: Tally) -> None:
    from milterd.quarantine.digest_text import new_digest  # Most daemons never need the libraries that send mail.
    from milterd.quarantine.smtp import own_mail_client

    note, readers = login_note(tally), site.config.quarantine.digest_to or ("postmaster",)
    text = (
        f"{note.cause}.\n\nTo do: {note.fix}.\n\n"
        f"`milterd trace {shlex.quote(tally.login)}` lists what it sent, and from where.\n"
    )
    author, subject = f"milterd <postmaster@{socket.gethostname()}>", f"Stopped for sending spam: {tally.login}"
    mail = new_digest(author, list(readers), subject, text, time.time()).as_bytes()
    listeners = replace(site.config.quarantine, smtp=site.config.quarantine.smtp or _LOCAL_SMTP)
    with closing(own_mail_client(listeners)) as smtp:
        # With one recipient it passes as a bounce does, even if this host is the client that has been stopped.
        receipts = [smtp.send([reader], mail) for reader in readers]
    if not any(receipt.accepted for receipt in receipts):
        raise MilterdError(f"the mail server refused it ({receipts[0].refusals})", "check quarantine.digest_to")
    log.warning("%s", note)


def mail_about_stops(site: Site) -> None:
    tell_once(site, lambda tally: _mail_admin(site, tally))
