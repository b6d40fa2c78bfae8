"""`milterd evaluate`."""

import os
from pathlib import Path

import click

from milterd.bayes import ModelKind
from milterd.cli.common import json_option, progress, say, say_json, say_table, site_options, warn
from milterd.cli.inputs import LabelledCommand, labelled_options, say_left_out
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.evaluation import tables
from milterd.evaluation.measure import Evaluation
from milterd.evaluation.split import Split, require_enough, split_classes, split_index
from milterd.mail.message import Message
from milterd.mailboxes.labelled import LeftOut, find_labelled
from milterd.mailboxes.sources import Source
from milterd.samples import samples
from milterd.samples.reports import Rank, Sample
from milterd.samples.samples import Entry
from milterd.samples.selection import within_bounds
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.owner import as_caller

Labelled = tuple[list[Entry], dict[str, Message]]


def _read(reader: Reader, labelled: list[tuple[bool, Source]]) -> Labelled:
    """Make the entries that `train` would store."""
    entries, messages = [], dict[str, Message]()
    sources = [source for _, source in labelled]
    for at, sample in reader.each("Reading", sources, lambda source: Sample.of(source.outline(), source.name)):
        entries.append(Entry(sample.identity, at, sample.received, True, labelled[at][0], Rank.ADMIN, "", sample.name))
        messages.setdefault(sample.identity, sample.message)
    if not entries:
        reader.finish()
    return entries, messages


def _stored(config: Config) -> Labelled:
    if not config.database and not Store(config.store).require().database.exists():
        raise MilterdError(f"{config.store} holds no samples", "give --index, or --spam and --ham, or train it first")
    with Site(config).database.reading() as connection:
        entries = within_bounds(samples.entries(connection))
        messages = samples.messages(connection, entries)
        return entries, {entry.identity: message for entry, message in zip(entries, messages, strict=True)}


def _require_writable(report: Path) -> None:
    """Refuse before the long part of the work."""
    with as_caller(report):
        if not os.access(report if report.exists() else report.parent, os.W_OK):
            fix = "name a file in a folder that exists and that you may write to"
            raise MilterdError(f"cannot write {report}", fix)


def _say_evaluation(evaluation: Evaluation) -> None:
    for line in tables.introduction(evaluation):
        say(line)
    result = evaluation.models["weighted"]
    say()
    for name, part in (("Ham flagged", result.ham_flagged), ("Spam missed", result.spam_missed)):
        say(f"{name} at {evaluation.tag_at} points: {tables.percent(part.value)} ({tables.tally(part)})")
    say(tables.COVERAGE)
    details = [*tables.mistakes(evaluation), tables.confusion(evaluation), tables.measures(evaluation)]
    for table in (tables.levels(evaluation), *details):
        say()
        say(table.title)
        if table.rows:
            say_table(table.heading, table.rows)
        if table.note:
            say(table.note)
    for note in evaluation.notes:
        say()
        say(f"Note: {note}.")


@click.command(cls=LabelledCommand)
@labelled_options
@click.option(
    "--split",
    type=click.Choice(["future", "holdout"], case_sensitive=False),
    default="future",
    show_default=True,
    help="Test on the newest 30%, or on three messages in every ten.",
)
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.html", help="Write a page with plots."
)
@click.option("--textbook", is_flag=True, help="Measure the textbook model too, as --json always does.")
@json_option
@site_options
def evaluate(
    config: Config,
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    index: Path | None,
    split: Split,
    report: Path | None,
    textbook: bool,
    as_json: bool,
) -> None:
    """Measure the filter on labelled mail, or on the stored samples.

    Part of the mail trains a model and the rest tests it. The store and the active model are left as they are.
    """
    if report:
        _require_writable(report)
    reader, left_out = Reader(), LeftOut()
    labelled = find_labelled(spam, ham, index, left_out)
    say_left_out(left_out)
    entries, messages = _read(reader, labelled) if labelled else _stored(config)
    parts = split_index(entries, len(labelled), split) if index and not spam + ham else split_classes(entries, split)
    require_enough(parts)
    source = ", ".join([*spam, *ham, *([str(index)] if index else [])]) or "the stored samples"
    kinds: list[ModelKind] = ["weighted", "textbook"] if textbook or as_json else ["weighted"]
    evaluation = Evaluation(config, source, parts, messages, with_curve=report is not None)
    with progress("Fitting", len(kinds) * evaluation.fits_per_model) as advance:
        for kind in kinds:
            evaluation.measure(kind, advance)
    if report:  # The report comes first, so that piping the text into `head` does not lose it.
        from milterd.evaluation.report import render_report

        page = render_report(evaluation)
        with as_caller(report):
            report.touch(0o600)  # It quotes subjects.
            report.write_text(page, encoding="utf-8")
        warn(f"wrote {report}")
    if as_json:
        say_json(evaluation.as_json())
    else:
        _say_evaluation(evaluation)
    reader.finish()
