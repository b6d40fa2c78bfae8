"""`milterd train`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import click

from milterd.bayes import ModelKind
from milterd.bayes.build import FOLDS
from milterd.cli.common import json_option, login_name, progress, say, say_json, site_options, warn
from milterd.cli.inputs import labelled_options, labelled_sources
from milterd.cli.reader import Reader
from milterd.cli.status import describe_estimate
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.learning import samples, trainer
from milterd.learning.reports import Rank, Report, Reporter, Sample
from milterd.status import site_status
from milterd.storage.site import Site
from milterd.text import counted


def _without_contradictions(reports: Iterable[Report]) -> Iterator[Report]:
    """Of a message given as both spam and ham, keep the first label, so that running again changes nothing."""
    first: dict[str, tuple[bool | None, str]] = {}
    for report in reports:
        spam, name = first.setdefault(report.sample.digest, (report.spam, report.sample.name))
        if spam == report.spam:
            yield report
        else:
            warn(f"left out {report.sample.name}: the same message is {'spam' if spam else 'ham'} at {name}")


@click.command()
@labelled_options
@click.option(
    "--model", "kind", type=click.Choice(["weighted", "textbook"]), help="[default: as before, at first weighted]"
)
@json_option
@site_options
def train(
    config: Config,
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    index: Path | None,
    kind: ModelKind | None,
    as_json: bool,
) -> None:
    """Add samples, build a model from all samples, and activate it."""
    labelled = labelled_sources(spam, ham, index)
    site, reader, admin = Site(config), Reader(), Reporter(Rank.ADMIN, login_name())
    outcomes: Counter[str] = Counter()
    sources = [source for _, source in labelled]
    read = reader.each("Reading", sources, lambda source: Sample.of(source.outline(), source.name, source.received))
    reports = _without_contradictions(Report(sample, labelled[at][0], admin) for at, sample in read)
    while batch := list(islice(reports, samples.BATCH)):
        for report, outcome in zip(batch, samples.record(site, batch, bulk=True), strict=True):
            outcomes[outcome] += 1
            if outcome == "outranked":
                warn(f"{report.sample.name} keeps the label that `milterd learn` or a review gave it")
    if not outcomes:
        reader.finish()
    samples.hand_over_reports(site)
    with site.database.reading() as connection:
        stored = samples.count(connection)
    if (excess := stored.spam + stored.ham - config.learning.max_samples) > 0:
        warn(f"{counted(excess, 'older sample')} will age out; raise learning.max_samples to keep more")
    with progress("Fitting", FOLDS + 1) as advance:
        manifest = trainer.train(site, kind, advance)
    status = site_status(site)
    if not manifest and not outcomes:
        raise MilterdError(f"{site.store.path} lacks spam or ham to train on", "give --spam and --ham, or --index")
    if as_json:
        added = {"added": outcomes["learned"], "moved": outcomes["moved"], "known": outcomes["unchanged"]}
        say_json(
            added
            | {"unreadable": reader.failures, "model": status.model, "ready": status.ready, "samples": status.samples}
        )
    else:
        say(
            f"Added {counted(outcomes['learned'], 'sample')}; {outcomes['moved']:,} changed label; "
            f"{outcomes['unchanged']:,} already known."
        )
        if manifest:
            say(f"Model {manifest.id} is active, from {manifest.spam:,} spam and {manifest.ham:,} ham.")
        if manifest and manifest.estimate:
            say(f"Estimated mistakes: {describe_estimate(manifest.estimate)}.")
    for note in status.learning_notes:
        warn(note)
    reader.finish()
