"""`milterd learn`."""

from collections import Counter
from itertools import islice

import click

from milterd.cli.common import json_option, login_name, parse_when, say, say_json, site_options, warn
from milterd.cli.inputs import sources_at
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.learning import samples
from milterd.learning.corrections import current_scorer, obstacles, record_or_keep
from milterd.learning.reports import Rank, Report, Reporter, Sample
from milterd.mail.identity import attached_messages
from milterd.mail.outline import split_message
from milterd.mailboxes.sources import Source
from milterd.storage.site import Site
from milterd.text import counted

_WORDING = {
    "learned": "learned as {}",
    "moved": "moved to {}",
    "unchanged": "already known as {}",
    "outranked": "not changed: the label in force is somebody else's",
    "forgotten": "forgotten",
    "unknown": "not a sample, so there is nothing to forget",
    "waiting": "kept on this host until the database is back",
}


def _samples_in(source: Source, attached: bool) -> list[Sample]:
    if not attached:
        return [Sample.of(source.outline(), source.name)]
    originals = attached_messages(source.read())
    if not originals:
        raise MilterdError(f"{source.name} has no attached message", "forward the original as an attachment")
    return [
        Sample.of(split_message(raw), f"{source.name} (attachment {number})") for number, raw in enumerate(originals, 1)
    ]


def _apply(site: Site, wait: bool, author: Reporter) -> None:
    """Build now if asked to, and say whatever keeps the labels from taking effect."""
    if wait:
        from milterd.learning.trainer import apply_corrections

        apply_corrections(site)
    for obstacle in obstacles(site, author, is_built=wait):
        warn(obstacle)


def _undo(config: Config, author: Reporter, since: float, wait: bool, as_json: bool) -> None:
    site, name = Site.existing(config), author.name
    withdrawn = samples.undo(site, name, since)
    if as_json:
        say_json({"reporter": name, "withdrawn": withdrawn})
    else:
        say(
            f"Withdrew {counted(withdrawn, 'label')} from {name}."
            + ("" if withdrawn else " `milterd status` lists the reporters.")
        )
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
    as_json: bool,
) -> None:
    """Record corrections. A running daemon applies them.

    A PATH is a message file, an mbox, a Maildir, a folder, or - for standard input, which is the default.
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
    sources = sources_at(paths or ["-"], None if forget else spam, config)
    read = reader.each("Reading", sources, lambda source: _samples_in(source, attached))
    reports = (Report(sample, None if forget else spam, author) for _, found in read for sample in found)
    results: list[dict[str, object]] = []
    readings: list[bytes] = []
    before = current_scorer(site) if wait else None  # A daemon may rebuild as soon as the first label is in.
    while batch := list(islice(reports, samples.BATCH)):
        for report, outcome in zip(batch, record_or_keep(site, batch, warn), strict=True):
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
