"""`milterd quarantine`."""

import functools
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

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
from milterd.mail.addresses import WHOLE_SITE, Scope
from milterd.quarantine import digest_faults, indexing, links, queries
from milterd.quarantine.index import FATE_OF, FATES, Choice, HeldMessage, describe_copies, describe_fate
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter, Order
from milterd.storage.site import Site
from milterd.system.processes import start_logging
from milterd.text import counted, local_time

if TYPE_CHECKING:
    from milterd.quarantine.review import Result

_EVIDENCE_SHOWN = 10
_DOMAINS_SHOWN = 5
_COPY_FIELDS = ("recipient", "state", "closed", "closed_by", "is_blocked", "doubted")
_RESULT_FIELDS = ("id", "ok", "learned", "note", "recipients", "trouble")


def _admin() -> Reviewer:
    return Reviewer.admin(login_name())


def _open(config: Config) -> Site:
    start_logging()
    site = Site.existing(config)
    for problem in indexing.refresh(site, _admin()):
        warn(problem)
    return site


def _filter_options(command: Command) -> Command:
    """Add the filters. The command gets the open Site and a Filter as its first arguments."""

    @click.option("--search", metavar="WORDS", callback=not_blank, help="In the addresses, subject or IDs.")
    @click.option("--from", "sender", metavar="ADDRESS", callback=not_blank, help="An address, @domain or <>.")
    @click.option(
        "--to", "recipient", metavar="ADDRESS", callback=not_blank, help="Only the copies of an address or @domain."
    )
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
            wanted = wanted._replace(family=queries.get(site, _admin(), like).family)
        return command(site, wanted, **options)

    return with_filter


def _fields(entry: HeldMessage) -> dict[str, object]:
    fields = entry._asdict() | msgspec.structs.asdict(entry.summary)
    del fields["summary"], fields["undo"], fields["chosen_copies"]
    return fields | {
        "chosen": entry.chosen,
        "recipients": [copy.recipient for copy in entry.copies if copy.state != "delivered"],
        "released_to": [copy.recipient for copy in entry.copies if copy.state == "released"],
        "copies": [{name: getattr(copy, name) for name in _COPY_FIELDS} for copy in entry.copies],
    }


def _recipients(entry: HeldMessage) -> str:
    """Name those whom the list is about, and count what became of the other copies."""
    names, chosen = ",".join(entry.chosen), set(entry.chosen_copies)
    others = Counter(copy.state for copy in entry.copies if copy not in chosen)
    shown = names if len(names) <= 40 else names[:37] + "..."
    return shown + "".join(f",+{number}:{state}" for state, number in others.items())


def _say_entries(entries: list[HeldMessage], as_json: bool) -> None:
    if as_json:
        for entry in entries:
            say_json(_fields(entry))
    elif entries:
        say_table(
            ("ID", "time", "score", "from", "to", "subject"),
            (
                (
                    *(entry.id, local_time(entry.time), entry.score, entry.summary.sender[:40] or "<>"),
                    *(_recipients(entry), entry.summary.subject[:80]),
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
@click.option(
    "--sort",
    type=click.Choice(get_args(Order)),
    default="score",
    help="The least certain, the newest, or the latest dealt with first.",
)
@click.option("--limit", type=click.IntRange(1, 1_000_000_000), metavar="N", help="The most to list.")
@click.option("--state", type=click.Choice(["held", *FATES]), default="held", help="Mail that was dealt with instead.")
@json_option
@_filter_options
def list_held(site: Site, wanted: Filter, sort: Order, limit: int | None, as_json: bool) -> None:
    """List held mail, the least certain first."""
    _say_entries(queries.find(site, _admin(), wanted, sort, limit), as_json)


@quarantine.command()
@click.argument("held_id", metavar="ID")
@click.option("--raw", is_flag=True, help="Write the original bytes, to a file or a pipe.")
@json_option
@site_options
def show(config: Config, held_id: str, raw: bool, as_json: bool) -> None:
    """Show a held message as plain text, and why it was held."""
    from milterd.quarantine.preview import Preview

    if raw and (as_json or sys.stdout.isatty()):
        raise click.UsageError("--raw writes the sender's own bytes: send them to a file or a pipe, without --json")
    site = _open(config)
    entry = queries.get(site, _admin(), held_id)
    if raw:
        sys.stdout.buffer.write(queries.read(site, entry)[1])
        return
    seen = Preview(site, _admin(), entry)
    envelope, shown, evidence = seen.envelope, seen.display, seen.evidence[:_EVIDENCE_SHOWN]
    if as_json:
        fields = {name: value for name, value in vars(seen).items() if name not in ("display", "summary")}
        fields |= {"text": shown.text, "is_cut": shown.is_cut, "links": [link.target for link in shown.links]}
        say_json(_fields(entry) | fields | {"evidence": [item._asdict() for item in evidence]})
        return
    words = ", ".join(f"{item.text} ({item.contribution:+.2f})" for item in evidence)
    facts = [
        ("ID", entry.id),
        ("Held", f"{local_time(entry.time)} on {envelope.host}, queue ID {envelope.queue_id}"),
        ("Expires", local_time(entry.expires) if entry.expires else "not before a digest has told someone of it"),
        ("Score", f"{entry.score} points on model {envelope.model}"),
        ("Evidence", "the GTUBE test string" if seen.gtube else words),
        *(("Reason", reason) for reason in seen.reasons),
        ("Client", f"{envelope.client_name} [{envelope.client_address}]"),
        ("Sender", envelope.sender or "<>"),
        ("Author", f"{seen.summary.address}: {seen.summary.standing}"),
        *(("Warning", warning) for warning in seen.summary.warnings),
        *([("Doubt", f"a release at {local_time(entry.doubted)} may have delivered it")] if entry.doubted else []),
        *(
            ("Recipient", copy.recipient + ("" if copy.state == "held" else f" ({describe_fate(copy)})"))
            for copy in entry.copies
        ),
        *(("Attachment", f"{name} ({kind})") for name, kind in seen.attachments),
        *(("Link", link.target + " (cut short)" * link.is_cut) for link in shown.links),
    ]
    for name, value in facts:
        say(f"{name + ':':12}{value}")
    say()
    for name, value in seen.headers:
        say(f"{name}: {value}")
    say()
    for line in shown.text.split("\n"):
        say(line)
    if shown.is_cut:
        warn("the text goes on; --raw gives the whole message")


def _chosen_ids(site: Site, wanted: Filter, ids: Sequence[str], everything: bool) -> Sequence[str]:
    """--to may come with IDs, to name one recipient's copies of those messages."""
    if not ids and (everything or wanted != Filter()):
        return queries.matching_ids(site, _admin(), wanted)
    if not ids or everything or wanted != Filter(recipient=wanted.recipient):
        raise click.UsageError("give either IDs, or filters such as --from, or --all")
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").split() if ids == ("-",) else ids


def _say_result(choice: Choice, result: "Result", as_json: bool) -> None:
    if as_json:
        fields = {name: getattr(result, name) for name in _RESULT_FIELDS}
        summary, rules = result.entry and result.entry.summary, result.effect.rules if result.effect else ()
        fields |= {name: getattr(summary, name, "") for name in ("subject", "author", "author_address")}
        fields["allowed"] = next((rule.sender for rule in rules if rule.kind == "allow"), "")
        fields["changed"] = bool(result.changed)
        fields["is_partial"] = fields["changed"] and any(copy.state == "held" for copy in result.others)
        say_json(fields)
    elif result.ok:
        is_one_of_several = result.changed and result.others
        note = result.noted(describe_copies(result.others)).note if is_one_of_several else result.note
        whom = f" for {', '.join(result.recipients)}" if is_one_of_several else ""
        taught = f", and {result.effect.told(choice == 'confirm')}" if result.effect else ""
        say(f"{result.id}: {FATE_OF[choice]}{whom}{taught}{note and f' ({note})'}")
    if not result.ok:
        reached = f"released for {', '.join(result.recipients)}, but not for the rest: " if result.changed else ""
        warn(f"{result.id}: {reached}{result.note}" + "; --again sends it anyway" * (result.trouble == "in doubt"))


def _add_choice(choice: Choice, summary: str) -> click.Command:
    @quarantine.command(choice, help=f"{summary}\n\nGive IDs, - to read them from standard input, filters, or --all.")
    @click.argument("ids", metavar="[ID]...", nargs=-1)
    @click.option("--all", "everything", is_flag=True, help="All held mail.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask at a terminal before acting on a filter or --all.")
    @click.option("--dry-run", is_flag=True, help="List the messages, and change nothing.")
    @json_option
    @_filter_options
    def decide(
        site: Site,
        wanted: Filter,
        ids: tuple[str, ...],
        everything: bool,
        yes: bool,
        dry_run: bool,
        as_json: bool,
        allow: bool = False,
        again: bool = False,
    ) -> None:
        from milterd.quarantine.review import Review

        admin, chosen = _admin(), _chosen_ids(site, wanted, ids, everything)
        if dry_run or not chosen:
            named = (queries.get(site, admin, held_id, wanted) for held_id in chosen)
            _say_entries(list(named) if ids else queries.find(site, admin, wanted), as_json)
            return
        if not (ids or yes) and sys.stdin.isatty():
            click.confirm(f"{choice.title()} {counted(len(chosen), 'message')}?", abort=True, err=True)
        review, failures = Review(site, admin, choice, allow, again=math.inf if again else 0), 0
        with progress("Working", len(chosen)) as advance:
            for result in review.run(chosen, wanted):
                advance()
                _say_result(choice, result, as_json)
                failures += not result.ok
        if failures:
            raise MilterdError(f"could not {choice} {counted(failures, 'message')}")

    return decide


_add_choice("release", "Deliver held mail, and learn it as ham.").params += [
    click.Option(["--allow"], is_flag=True, help="Also allow the sender for them; without proof, from its network."),
    click.Option(["--again"], is_flag=True, help="Also send what an unanswered release may have delivered."),
]
_add_choice("confirm", "Learn held mail as spam, and remove it.")
_add_choice("delete", "Remove held mail, and learn nothing.")


@quarantine.command()
@json_option
@site_options
def digest(config: Config, as_json: bool) -> None:
    """Send the digests now, of the held mail that none has listed yet."""
    from milterd.quarantine.digest import other_domains, send_digests

    sent = send_digests(site := _open(config), time.time())
    if config.web.url and (others := other_domains(site)):
        names = ", ".join(others[:_DOMAINS_SHOWN]) + ", ..." * (len(others) > _DOMAINS_SHOWN)
        warn(f"recipients at {names} get no digest; if a domain is your own, name it in policy.recipients")
    if as_json:
        say_json({"listed": sent.listed} | ({"recipients": sent.recipients} if config.web.url else {}))
    else:
        if sent.listed:
            say(f"sent a digest of {counted(sent.listed, 'message')} to {', '.join(config.quarantine.digest_to)}")
        if sent.recipients:
            say(f"sent {counted(sent.recipients, 'recipient')} a digest of their own")
        if not any(sent):
            say("sent no digest: there is no held mail that one has not listed")
    if sent.faults:
        raise MilterdError(digest_faults.describe(sent.faults), "see the mail log, and run this again")


@quarantine.command()
@click.argument("address")
@site_options
def link(config: Config, address: str) -> None:
    """Print a link to one recipient's page of held mail, as their digest has it."""
    say(links.link_for(Site.existing(config), address))


@quarantine.command()
@click.argument("recipients", metavar="[ADDRESS|@DOMAIN]...", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="Every recipient's links.")
@json_option
@site_options
def revoke(config: Config, recipients: tuple[str, ...], everyone: bool, as_json: bool) -> None:
    """End the links that recipients have been sent. Their next digest has a new one."""
    if bool(recipients) == everyone:
        raise click.UsageError("give either addresses and @domains, or --all")
    revoked = links.revoke(Site.existing(config), WHOLE_SITE if everyone else Scope.of(recipients))
    if as_json:
        say_json({"revoked": revoked})
    else:
        say(f"revoked the links of {counted(revoked, 'recipient')}")
