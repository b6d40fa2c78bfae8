"""`milterd learn`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from milterd.cli.common import json_option, login_name, parse_when, say, say_json, site_options, warn
from milterd.cli.inputs import dovecot_config_option, sources_at
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.corrections.effect import current_scorer, obstacles, record_or_keep
from milterd.errors import MilterdError
from milterd.mail.identity import attached_messages
from milterd.mail.outline import split_message
from milterd.mailboxes.sources import Source
from milterd.samples import samples
from milterd.samples.reports import Rank, Report, Reporter, Sample
from milterd.storage.site import Site
from milterd.text import counted

if TYPE_CHECKING:  # Only a user's correction needs the libraries that verify senders.
    from milterd.corrections.moves import Move

_WORDING = {
    "learned": "learned as {}",
    "moved": "moved to {}",
    "unchanged": "already known as {}",
    "outranked": "not changed: the label in force is somebody else's",
    "forgotten": "forgotten",
    "unknown": "not a sample, so there is nothing to forget",
    "waiting": "kept on this host until the database is back",
}


class _Lesson(NamedTuple):
    report: Report
    move: "Move | None"
    """A user's correction may also make a rule for that user."""


def _lessons_in(config: Config, author: Reporter, spam: bool | None, attached: bool, source: Source) -> list[_Lesson]:
    if not attached and author.rank != Rank.USER:  # A large message is then never in memory whole.
        return [_Lesson(Report(Sample.of(source.outline(), source.name), spam, author), None)]
    messages = {source.name: source.read()}
    if attached:
        originals = enumerate(attached_messages(messages[source.name]), 1)
        messages = {f"{source.name} (attachment {number})": raw for number, raw in originals}
    if not messages:
        raise MilterdError(f"{source.name} has no attached message", "forward the original as an attachment")
    lessons = []
    for name, raw in messages.items():
        sample, move = Sample.of(split_message(raw), name), None
        if author.rank == Rank.USER:
            from milterd.corrections.moves import read_saved_move

            move = read_saved_move(config, raw, spam, author, sample)
        lessons.append(_Lesson(Report(sample, spam, author, personal=bool(move and move.will_allow)), move))
    return lessons


def _record(site: Site, lessons: list[_Lesson]) -> Sequence[str]:
    outcomes = record_or_keep(site, [lesson.report for lesson in lessons], warn)
    if moves := [lesson.move for lesson in lessons if lesson.move]:
        from milterd.corrections.rule_making import record_moves

        record_moves(site, moves)
    return outcomes


def _apply(site: Site, wait: bool, author: Reporter) -> None:
    """Build now if asked to, and say whatever keeps the labels from taking effect."""
    if wait:
        from milterd.models.trainer import apply_corrections

        apply_corrections(site)
    for obstacle in obstacles(site, author, is_built=wait):
        warn(obstacle)


def _undo(config: Config, author: Reporter, since: float, wait: bool, as_json: bool) -> None:
    from milterd.senders.rules import withdraw_corrections

    site, name = Site.existing(config), author.name
    withdrawn, rules = samples.undo(site, name, since), withdraw_corrections(site, name, since)
    if as_json:
        say_json({"reporter": name, "withdrawn": withdrawn, "rules_withdrawn": rules})
    else:
        what = counted(withdrawn, "label") + (f" and {counted(rules, 'sender rule')}" if rules else "")
        say(f"Withdrew {what} from {name}." + ("" if withdrawn or rules else " `milterd status` lists the reporters."))
    if withdrawn:
        _apply(site, wait, author)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--spam", is_flag=True, help="The messages are spam.")
@click.option("--ham", is_flag=True, help="The messages are good mail.")
@click.option("--forget", is_flag=True, help="Remove the messages from the samples.")
@click.option("--undo", is_flag=True, help="Withdraw the labels that --reporter gave.")
@click.option("--reporter", metavar="NAME", help="Label as this user, not as the admin.")
@click.option(
    "--since", metavar="WHEN", callback=parse_when, help="With --undo: only from this date, or this long ago (7d)."
)
@click.option("--attached", is_flag=True, help="Learn the originals attached to each message, not the message itself.")
@click.option("--wait", is_flag=True, help="Return once the model is rebuilt, and show the score before and after.")
@dovecot_config_option
@json_option
@site_options
def learn(
    config: Config,
    paths: tuple[str, ...],
    spam: bool,
    ham: bool,
    forget: bool,
    undo: bool,
    reporter: str | None,
    since: float,
    attached: bool,
    wait: bool,
    dovecot_config: Path | None,
    as_json: bool,
) -> None:
    """Record corrections. A running daemon applies them.

    A PATH is a message file, an mbox, a Maildir, a folder, or - for standard input, which is the default. It may
    also be a reference from `milterd trace`, for mail that is held or that lies in Dovecot.
    """
    if spam + ham + forget + undo != 1:
        raise click.UsageError("give exactly one of --spam, --ham, --forget and --undo")
    if (undo and (reporter is None or paths)) or (since and not undo):
        raise click.UsageError("write `learn --undo --reporter NAME [--since WHEN]`, with no PATH")
    author = Reporter(Rank.ADMIN, login_name()) if reporter is None else Reporter.user(reporter)
    if undo:
        _undo(config, author, since, wait, as_json)
        return
    site, reader = Site.existing(config) if forget else Site(config), Reader()
    label = "forget" if forget else "spam" if spam else "ham"
    sources = sources_at(paths or ["-"], None if forget else spam, config, dovecot_config)
    read = reader.each("Reading", sources, partial(_lessons_in, config, author, None if forget else spam, attached))
    lessons = (lesson for _, found in read for lesson in found)
    results: list[dict[str, object]] = []
    readings: list[bytes] = []
    before = current_scorer(site) if wait else None  # A daemon may rebuild as soon as the first label is in.
    while batch := list(islice(lessons, samples.BATCH)):
        for (report, _), outcome in zip(batch, _record(site, batch), strict=True):
            results.append({"source": report.sample.name, "label": label, "outcome": outcome})
            if wait:
                readings.append(report.sample.reading)
    outcomes = Counter(result["outcome"] for result in results)
    if not outcomes["waiting"] and (wait or outcomes.keys() & {"learned", "moved", "forgotten"}):
        _apply(site, wait, author)
    if before:
        after = current_scorer(site)
        for result, reading in zip(results, readings, strict=True):
            result |= {"score_before": before(reading), "score_after": after(reading)}
    for result in results:
        if as_json:
            say_json(result)
        else:
            change = (
                f"; score {result['score_before']} before, {result['score_after']} after".replace("None", "none")
                if wait
                else ""
            )
            say(f"{result['source']}: {_WORDING[str(result['outcome'])].format(label)}{change}")
    reader.finish()
