"""`milterd quarantine`."""

import functools
import sys
import time
from typing import Any

import click
import msgspec

from milterd.cli.common import (
    Command,
    json_option,
    login_name,
    not_blank,
    parse_when,
    progress,
    say,
    say_json,
    say_table,
    site_options,
    warn,
)
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.quarantine import index
from milterd.quarantine.digest import send_digest
from milterd.quarantine.expiry import expiry_time
from milterd.quarantine.index import FATES, Entry, Filter, Order
from milterd.quarantine.indexing import catch_up
from milterd.quarantine.review import FATE_OF, LABEL_OF, Action, review
from milterd.quarantine.spool import damage_note
from milterd.storage.site import Site
from milterd.system.processes import start_logging
from milterd.text import counted, local_time

_EVIDENCE_SHOWN = 10


def _open(config: Config) -> Site:
    start_logging()
    site = Site.existing(config)
    for note in filter(None, (catch_up(site), damage_note(site.store))):
        warn(note)
    return site


def _filter_options(command: Command) -> Command:
    """Add the filters. The command gets the open Database and a Filter as its first arguments."""

    @click.option("--search", metavar="WORDS", callback=not_blank, help="In the addresses, subject or IDs.")
    @click.option("--from", "sender", metavar="ADDRESS", callback=not_blank, help="An address, @domain or <>.")
    @click.option("--to", "recipient", metavar="ADDRESS", callback=not_blank, help="An address or @domain.")
    @click.option("--min-score", type=float, metavar="POINTS")
    @click.option("--max-score", type=float, metavar="POINTS")
    @click.option("--since", metavar="WHEN", callback=parse_when, help="A date, or an age such as 2d.")
    @click.option("--before", metavar="WHEN", callback=parse_when)
    @click.option("--like", metavar="ID", callback=not_blank, help="That message and its near copies.")
    @site_options
    @functools.wraps(command)
    def with_filter(config: Config, like: str, **options: Any) -> Any:
        site = _open(config)
        wanted = Filter(**{name: options.pop(name) for name in Filter._fields if name in options})
        if like:
            with site.database.reading() as connection:
                wanted = wanted._replace(family=index.get(connection, like).family)
        return command(site, wanted, **options)

    return with_filter


def _fields(config: Config, entry: Entry) -> dict[str, object]:
    fields = entry._asdict() | msgspec.structs.asdict(entry.summary)
    del fields["summary"]
    return fields | {"expires": expiry_time(config.quarantine, entry) if entry.state == "held" else None}


def _say_entries(config: Config, entries: list[Entry], as_json: bool) -> None:
    if as_json:
        for entry in entries:
            say_json(_fields(config, entry))
    elif entries:
        say_table(
            ("ID", "time", "score", "from", "to", "subject"),
            (
                (
                    *(entry.id, local_time(entry.time), entry.score, entry.summary.sender[:40] or "<>"),
                    *(",".join(entry.summary.recipients[:5])[:40], entry.summary.subject[:80]),
                )
                for entry in entries
            ),
        )
    else:
        warn("no held mail matches")


@click.group()
def quarantine() -> None:
    """Review held mail."""


@quarantine.command("list")
@click.option("--sort", type=click.Choice(["score", "time"]), default="score", help="Least certain, or newest, first.")
@click.option("--limit", type=click.IntRange(1, 1_000_000_000), metavar="N", help="The most to list.")
@click.option("--state", type=click.Choice(["held", *FATES]), default="held", help="Mail that was dealt with instead.")
@json_option
@_filter_options
def list_held(site: Site, wanted: Filter, sort: Order, limit: int | None, as_json: bool) -> None:
    """List held mail, the least certain first."""
    with site.database.reading() as connection:
        entries = index.find(connection, wanted, sort, limit)
    _say_entries(site.config, entries, as_json)


@quarantine.command()
@click.argument("held_id", metavar="ID")
@click.option("--raw", is_flag=True, help="Write the original bytes, to a file or a pipe.")
@json_option
@site_options
def show(config: Config, held_id: str, raw: bool, as_json: bool) -> None:
    """Show a held message as plain text, and why it was held."""
    from milterd.quarantine.preview import preview

    if raw and (as_json or sys.stdout.isatty()):
        raise click.UsageError("--raw writes the sender's own bytes: send them to a file or a pipe, without --json")
    site = _open(config)
    with site.database.reading() as connection:
        entry = index.get(connection, held_id)
    if raw:
        sys.stdout.buffer.write(index.read(site, entry)[1])
        return
    seen = preview(site, entry)
    envelope, evidence = seen.envelope, seen.evidence[:_EVIDENCE_SHOWN]
    if as_json:
        say_json(_fields(config, entry) | seen._asdict() | {"evidence": [item._asdict() for item in evidence]})
        return
    expires = expiry_time(config.quarantine, entry)
    words = ", ".join(f"{item.text} ({item.contribution:+.2f})" for item in evidence)
    facts = [
        ("ID", entry.id),
        ("Held", f"{local_time(entry.time)} on {envelope.host}, queue ID {envelope.queue_id}"),
        ("Expires", local_time(expires) if expires else "not before a digest has listed it"),
        ("Score", f"{entry.score} points on model {envelope.model}"),
        ("Evidence", "the GTUBE test string" if seen.gtube else words),
        ("Client", f"{envelope.client_name} [{envelope.client_address}]"),
        ("Sender", envelope.sender or "<>"),
        *(("Recipient", to + " (released)" * (to in entry.summary.released_to)) for to in envelope.recipients),
        *(("Attachment", f"{name} ({kind})") for name, kind in seen.attachments),
        *(("Link", link) for link in seen.links),
    ]
    for name, value in facts:
        say(f"{name + ':':12}{value}")
    say()
    for name, value in seen.headers:
        say(f"{name}: {value}")
    say()
    for line in seen.text.split("\n"):
        say(line)
    if seen.is_cut:
        warn("the text goes on; --raw gives the whole message")


def _chosen(site: Site, wanted: Filter, ids: tuple[str, ...], everything: bool) -> list[str]:
    if bool(ids) == (everything or wanted != Filter()):
        raise click.UsageError("give either IDs, or filters such as --from, or --all")
    if ids == ("-",):
        return sys.stdin.buffer.read().decode("utf-8-sig", "replace").split()
    if ids:
        return list(ids)
    with site.database.reading() as connection:
        return [entry.id for entry in index.find(connection, wanted)]


def _add_action(action: Action, summary: str) -> None:
    @quarantine.command(action, help=f"{summary}\n\nGive IDs, - to read them from standard input, filters, or --all.")
    @click.argument("ids", metavar="[ID]...", nargs=-1)
    @click.option("--all", "everything", is_flag=True, help="All held mail.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask at a terminal before acting on a filter or --all.")
    @click.option("--dry-run", is_flag=True, help="List the messages, and change nothing.")
    @json_option
    @_filter_options
    def act(
        site: Site,
        wanted: Filter,
        ids: tuple[str, ...],
        everything: bool,
        yes: bool,
        dry_run: bool,
        as_json: bool,
    ) -> None:
        chosen, failures = _chosen(site, wanted, ids, everything), 0
        if dry_run or not chosen:
            with site.database.reading() as connection:
                _say_entries(site.config, [index.get(connection, held_id) for held_id in chosen], as_json)
            return
        if not (ids or yes) and sys.stdin.isatty():
            click.confirm(f"{action.title()} {counted(len(chosen), 'message')}?", abort=True, err=True)
        learned = f", and learned as {LABEL_OF.get(action)}"
        with progress("Working", len(chosen)) as advance:
            for result in review(site, action, chosen, login_name()):
                advance()
                failures += not result.ok
                if as_json:
                    say_json(result._asdict())
                elif result.ok:
                    say(
                        f"{result.id}: {FATE_OF[action]}{learned * result.learned}{result.note and f' ({result.note})'}"
                    )
                if not result.ok:
                    warn(f"{result.id}: {result.note}")
        if failures:
            raise MilterdError(f"could not {action} {counted(failures, 'message')}")


_add_action("release", "Deliver held mail, and learn it as ham.")
_add_action("confirm", "Learn held mail as spam, and remove it.")
_add_action("delete", "Remove held mail, and learn nothing.")


@quarantine.command()
@json_option
@site_options
def digest(config: Config, as_json: bool) -> None:
    """Send a digest now, of the held mail that none has listed yet."""
    listed = send_digest(_open(config), time.time())
    if as_json:
        say_json({"listed": listed})
    elif listed:
        say(f"sent a digest of {counted(listed, 'message')} to {', '.join(config.quarantine.digest_to)}")
    else:
        say("sent no digest: there is no held mail that one has not listed")
