"""A run of `train`: store its samples, build a model, and take a run back."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

import msgspec

from milterd.bayes import ModelKind
from milterd.corrections.applying import hand_over, take_back
from milterd.errors import MilterdError
from milterd.models import trainer
from milterd.models.manifests import generation_ids
from milterd.models.registry import Pin, follow_site, publish, read_learning, switch_to, update_learning
from milterd.samples import samples
from milterd.samples.reports import MAIL_SERVER, Report, Reporter
from milterd.storage.database import batches
from milterd.storage.site import Site
from milterd.storage.state import Value
from milterd.text import counted
from milterd.training.intake import Intake, Use
from milterd.training.servers import NAMED_FOLDERS, ServerReading

_MAX_REMEMBERED = 400

Step = Callable[[], object]
Warn = Callable[[str], object]


class Run(msgspec.Struct):
    """A run that changed something, and the state that it found."""

    time: float
    kind: ModelKind
    active: str
    pinned: Pin
    aged_out: int = 0
    named: dict[str, Use] | None = None
    """Runs of 0.2.0 did not record it."""

    @property
    def origin(self) -> str:
        return f"train:{self.time:.6f}"


class _History(msgspec.Struct):
    runs: list[Run] = []


_HISTORY = Value("trainings", _History())


def _remember(site: Site, runs: list[Run]) -> None:
    with site.database.writing() as connection:
        _HISTORY.set(connection, _History(runs[-_MAX_REMEMBERED:]))


def _reports(intake: Intake, admin: Reporter, run: Run, warn: Warn) -> Iterator[Report]:
    """Of a message that the admin gives as both spam and ham, keep the first label, so that a rerun changes nothing."""
    first: dict[str, tuple[bool, str]] = {}
    used = [waiting for waiting in intake.waiting if waiting.folder.use != "left out"]
    for (folder, *_), sample in zip(used, intake.read(used), strict=True):
        spam = folder.use == "spam"
        first_spam, name = (spam, "") if folder.user else first.setdefault(sample.identity, (spam, sample.name))
        if spam == first_spam:
            yield Report(sample, spam, MAIL_SERVER if folder.user else admin, origin=run.origin)
        else:
            warn(f"left out {sample.name}: the same message is {'spam' if first_spam else 'ham'} at {name}")


def _store(site: Site, intake: Intake, admin: Reporter, run: Run, warn: Warn) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for batch in batches(_reports(intake, admin, run, warn)):
        for report, outcome in zip(batch, samples.record(site, batch, bulk=True), strict=True):
            outcomes[outcome] += 1
            if outcome == "outranked" and report.reporter != MAIL_SERVER:
                warn(f"{report.sample.name} keeps the label that a user, a review or `milterd learn` gave it")
    return outcomes


def _refresh_model(site: Site, earlier: list[Run], run: Run, step: Step) -> None:
    """Build as the daemon would. A refresh that the gate holds back is withdrawn, so that corrections go on."""
    was_held_back = read_learning(site).held_back
    trainer.train(site, None, step, unattended=True)
    learning = read_learning(site)
    if learning.held_back and not was_held_back and learning.active == run.active:
        _take_back(site, earlier, [run], step)
        raise MilterdError(
            f"the refresh was taken back, since with its samples {learning.held_back}",
            "look for a misfiled folder with `milterd train --dovecot --dry-run`",
        )


def train(
    site: Site,
    intake: Intake,
    admin: Reporter,
    kind: ModelKind | None,
    warn: Warn,
    step: Step,
    reading: ServerReading | None,
) -> Counter[str]:
    """Store the intake's samples, build a model, and count what became of the labels.

    A refresh lifts no rollback, and builds only if it found mail.
    """
    refresh = reading and reading.refresh
    with site.database.lock("trainer"):
        follow_site(site)
        hand_over(site)
        with site.database.reading() as connection:
            named, earlier = NAMED_FOLDERS.get(connection), _HISTORY.get(connection).runs
        before = read_learning(site)
        run = Run(time.time(), before.kind, before.active, before.pinned, named=named)
        _remember(site, [*earlier, run])  # A run that is interrupted can be taken back too.
        outcomes = _store(site, intake, admin, run, warn)
        if reading:
            reading.save_positions(site)
        has_changed = kind not in (None, before.kind) or samples.has_origin(site, run.origin)
        if not has_changed and not (reading and reading.named != named):
            _remember(site, earlier)
        elif aged_out := trainer.age_out(site):
            run.aged_out = aged_out
            _remember(site, [*earlier, run])
            update_learning(site, benchmark=None)  # It was measured on samples that have gone.
            if not refresh:
                warn(f"{counted(aged_out, 'older sample')} aged out; raise learning.max_samples to keep more")
        if refresh:
            if has_changed and not run.pinned:
                _refresh_model(site, earlier, run, step)
        elif not (trainer.train(site, kind, step) or outcomes or read_learning(site).candidate):
            raise MilterdError(
                f"{site.store.path} lacks spam or ham to train on",
                "give --spam and --ham, --index or --dovecot; `--dry-run` shows what each folder gives",
            )
    return outcomes


def require_useful_model(site: Site) -> None:
    if read_learning(site).is_candidate_useless:
        fix = "find the folder with `--dry-run`, and take this training back with `milterd train --undo`"
        raise MilterdError("the new model misses most spam, and is not in use", fix)


def _take_back(site: Site, kept: list[Run], runs: list[Run], step: Step) -> int:
    labels, first = take_back(site, [run.origin for run in runs]), runs[0]
    if (named := next((run.named for run in runs if run.named is not None), None)) is not None:
        with site.database.writing() as connection:
            NAMED_FOLDERS.set(connection, named)
    if not trainer.train(site, first.kind, step):
        publish(site, active="")
    if first.pinned and first.active in generation_ids(site.store):
        switch_to(site, first.active, first.pinned)
    _remember(site, kept)
    return labels


def undo(site: Site, since: float, step: Step) -> tuple[list[Run], int]:
    """Take back the last run, or with `since` every run from that time on. Returns them, and the number of labels."""
    with site.database.lock("trainer"):
        with site.database.reading() as connection:
            known = _HISTORY.get(connection).runs
        runs = [run for run in known if run.time >= since] if since else known[-1:]
        if not runs:
            raise MilterdError(
                "there is no training to take back", "`milterd learn --forget PATH` removes the samples at a path"
            )
        return runs, _take_back(site, [run for run in known if run not in runs], runs, step)
