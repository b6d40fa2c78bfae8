"""`milterd recall`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from milterd.cli.common import login_name, say, say_table, site_options, warn
from milterd.cli.inputs import dovecot_config_option
from milterd.config import Config
from milterd.decisions.records import Record, is_reference
from milterd.errors import MilterdError
from milterd.mailboxes import dovecot
from milterd.recall import moving
from milterd.recall.finding import Found, find_copies, logged_copies
from milterd.references import decision_of, message_of
from milterd.storage.site import Site
from milterd.text import counted, local_time


def _end(errors: Sequence[MilterdError]) -> None:
    for error in errors:
        warn(error)
    if errors:
        sys.exit(1)


def _list_from_log(site: Site, record: Record) -> None:
    rows = [
        (local_time(copy.time), copy.reference, recipient, outcome.action, copy.message_id)
        for copy in logged_copies(site, record)
        for recipient, outcome in copy.outcome_by_recipient().items()
    ]
    say_table(("time", "reference", "recipient", "action", "Message-ID"), rows)
    say("No Dovecot runs here, so nothing was moved or learned. Remove these Message-IDs on the mailbox server, and")
    say("give the message to `milterd learn --spam`.")


def _row(found: Found) -> Sequence[str]:
    plan = "move to Junk" if found.is_to_move else f"leave: {found.why_left or 'it is out of the way already'}"
    traits = found.traits
    read = "read" if found.is_read else "unread"
    return found.user, found.folder.name, read, traits.author, traits.reference or "-", plan


def _undo(site: Site, reference: str, dry_run: bool, dovecot_config: Path | None) -> None:
    taken = moving.taken_by(site, reference)
    if dry_run:
        say_table(("user", "back to"), (place[:2] for place in taken.elements()))
        return
    restored, errors = moving.undo(site, reference, dovecot_config)
    say(f"Put back {restored:,} of {counted(taken.total(), 'message')}, and took back what was learned.")
    if restored < taken.total() and not errors:
        say("The others were no longer in Junk.")
    _end(errors)


@click.command()
@click.argument("reference")
@click.option("--dry-run", is_flag=True, help="Only list the copies.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--undo", is_flag=True, help="Put the copies back, and unlearn the message.")
@dovecot_config_option
@site_options
def recall(config: Config, reference: str, dry_run: bool, yes: bool, undo: bool, dovecot_config: Path | None) -> None:
    """Move a delivered message's copies and near copies to Junk, and learn it as spam.

    REFERENCE is that of any one copy, from `milterd trace` or its X-Milterd header. Nothing is deleted.
    """
    site, reference = Site.existing(config), reference.strip().lower()
    if not is_reference(reference):
        raise MilterdError(f"{reference[:80]!r} is not a reference", "`milterd trace SENDER` shows the references")
    if undo:
        return _undo(site, reference, dry_run, dovecot_config)
    record = decision_of(site, reference)
    if not dovecot.is_running(dovecot_config):
        return _list_from_log(site, record)
    try:
        raw = message_of(site, reference, dovecot_config)
    except MilterdError as error:  # Its recipient may have deleted it, and the usual advice is to give a file.
        raise MilterdError(error.cause, "give another copy's reference, from `milterd trace SENDER`") from None
    found, errors = find_copies(site, record, raw, dovecot_config)
    copies = [one for one in found if not one.why_left]
    to_move = [copy for copy in copies if copy.is_to_move]
    say_table(("user", "folder", "read", "from", "reference", "plan"), map(_row, found))
    say(f"{counted(len(copies), 'message')} found, of which {sum(copy.is_read for copy in copies):,} read.")
    if not dry_run:
        if not yes:
            click.confirm(f"Move {len(to_move):,} to Junk, and learn the message as spam?", abort=True)
        failures = moving.move_to_junk(site, reference, to_move, dovecot_config)
        say(f"Moved {len(to_move) - len(failures):,} to Junk. `milterd recall {reference} --undo` puts them back.")
        say(f"{reference}: {moving.learn(site, reference, raw, login_name(), copies)}")
        errors += failures
    return _end(errors)
