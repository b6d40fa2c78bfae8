"""`milterd train`."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from milterd.bayes import ModelKind
from milterd.bayes.build import FOLDS
from milterd.cli.common import (
    json_option,
    login_name,
    parse_when,
    progress,
    say,
    say_json,
    say_table,
    site_options,
    warn,
)
from milterd.cli.inputs import LabelledCommand, dovecot_config_option, labelled_options
from milterd.cli.reader import Reader
from milterd.cli.status import describe_estimate
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mailboxes import dovecot as local
from milterd.mailboxes import remote
from milterd.mailboxes.labelled import LeftOut, find_labelled
from milterd.mailboxes.names import folded
from milterd.models.manifests import Manifest, current_manifest
from milterd.samples.reports import Rank, Reporter, Sample
from milterd.status import site_status
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.text import counted, local_time
from milterd.training import trainings
from milterd.training.folder_check import leave_out_spam_folders
from milterd.training.intake import Intake, PlanLine, Use
from milterd.training.servers import ServerReading

PASSWORD_VARIABLE = "MILTERD_IMAP_PASSWORD"


def _secret(name: str, file: Path | None) -> str:
    if password := remote.read_secret(file) if file else os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise MilterdError(f"there is no password for {name}", f"use --password-file, or set {PASSWORD_VARIABLE}")
    return str(click.prompt(f"Password of {name}", hide_input=True, err=True))


def _read_paths(intake: Intake, reader: Reader, spam: Sequence[str], ham: Sequence[str], index: Path | None) -> None:
    left_out = LeftOut()
    labelled = find_labelled(spam, ham, index, left_out)
    folders, sources = intake.add_folders(labelled, left_out), [source for _, source in labelled]
    for at, sample in reader.each("Reading", sources, lambda each: Sample.of(each.outline(), each.name, each.received)):
        intake.add(folders[at], sample)


def _say_plan(folders: Sequence[PlanLine], as_json: bool) -> None:
    if as_json:
        for folder in folders:
            facts = {"user": folder.user or None, "folder": folder.name, "messages": folder.messages}
            say_json(facts | {"taken": len(folder.taken), "use": folder.use, "reason": folder.reason or None})
        return
    say_table(
        ("user", "folder", "messages", "taken", "use", "why"),
        ((each.user or "-", each.name, each.messages, len(each.taken), each.use, each.reason) for each in folders),
    )
    spam, ham = (sum(len(folder.taken) for folder in folders if folder.use == use) for use in ("spam", "ham"))
    say(f"This would train on {spam:,} spam and {ham:,} ham. Nothing was changed.")


def _say_left_out(folders: Sequence[PlanLine]) -> None:
    """Every user of a server has a Trash and a Sent folder, so there only what the check found is worth a line."""
    for folder in folders:
        if folder.use != "left out" or (folder.user and not folder.is_checked):
            continue
        place = f"{folder.user}'s folder {folder.name}" if folder.user else folder.name
        what = f"{counted(folder.messages, 'message')} in {place}" if folder.messages else place
        options = "--spam-folder or --ham-folder" if folder.user else "--spam or --ham"
        warn(
            f"left out {what}: {folder.reason}" + (f"; to use it, name it with {options}" if folder.is_checked else "")
        )


def _say_model(manifest: Manifest | None) -> None:
    if manifest:
        state = "is active" if manifest.ready else "has too few samples, so the starter serves"
        say(f"Model {manifest.id} {state}, from {manifest.spam:,} spam and {manifest.ham:,} ham.")
    if manifest and manifest.estimate and not manifest.tags_only:
        say(f"Estimated mistakes: {describe_estimate(manifest.estimate)}, of mail like the samples.")


def _say_result(site: Site, outcomes: Counter[str], failures: int, as_json: bool) -> None:
    status = site_status(site)
    if as_json:
        added = {"added": outcomes["learned"], "moved": outcomes["moved"], "known": outcomes["unchanged"]}
        say_json(
            added | {"unreadable": failures, "model": status.model, "ready": status.ready, "samples": status.samples}
        )
    else:
        say(
            f"Added {counted(outcomes['learned'], 'sample')}; {outcomes['moved']:,} changed label; "
            f"{outcomes['unchanged']:,} already known."
        )
        _say_model(current_manifest(site.store))
    for note in status.learning_notes:
        warn(note)


def _undo(config: Config, since: float, as_json: bool) -> None:
    site = Site.existing(config)
    with progress("Fitting", FOLDS + 1) as advance:
        runs, labels = trainings.undo(site, since, advance)
    model = current_manifest(site.store)
    if as_json:
        say_json({"runs": len(runs), "withdrawn": labels, "model": model.id if model else None})
    else:
        which = "the training of" if len(runs) == 1 else f"{len(runs)} trainings since"
        say(f"Took back {which} {local_time(runs[0].time)}, with {counted(labels, 'label')}.")
        _say_model(model)
    if aged_out := sum(run.aged_out for run in runs):
        warn(f"{counted(aged_out, 'sample')} aged out to make room for it; train on that mail again to restore them")


@click.command(cls=LabelledCommand)
@labelled_options
@click.option("--dovecot", is_flag=True, help="Copy the text of a fair sample of every user's mail from Dovecot.")
@click.option("--user", "users", multiple=True, metavar="NAME", help="With --dovecot: only this user. May be repeated.")
@dovecot_config_option
@click.option("--imap", "urls", multiple=True, metavar="URL", help="Do the same for imaps://USER@HOST.")
@click.option("--password-file", type=click.Path(path_type=Path), metavar="FILE", help="The password for --imap.")
@click.option("--token-file", type=click.Path(path_type=Path), metavar="FILE", help="Or an OAuth access token for it.")
@click.option("--spam-folder", multiple=True, metavar="NAME", help="On a server, folders of this name hold spam.")
@click.option("--ham-folder", multiple=True, metavar="NAME", help="On a server, folders of this name hold good mail.")
@click.option("--refresh", is_flag=True, help="On a server, read only new mail that has lain for a week.")
@click.option("--dry-run", is_flag=True, help="Show each folder and what would become of it, and change nothing.")
@click.option("--undo", is_flag=True, help="Take back the last training.")
@click.option("--since", metavar="WHEN", callback=parse_when, help="With --undo: all from this date, or this long ago.")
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
    dovecot: bool,
    users: tuple[str, ...],
    dovecot_config: Path | None,
    urls: tuple[str, ...],
    password_file: Path | None,
    token_file: Path | None,
    spam_folder: tuple[str, ...],
    ham_folder: tuple[str, ...],
    refresh: bool,
    dry_run: bool,
    undo: bool,
    since: float,
    kind: ModelKind | None,
    as_json: bool,
) -> None:
    """Add samples, build a model from all samples, and activate it."""
    has_server, has_paths = bool(dovecot or urls), bool(spam or ham or index)
    for is_wrong, advice in (
        (undo and (has_server or has_paths or dry_run or kind), "--undo takes only --since"),
        (since and not undo, "--since goes with --undo"),
        ((users or dovecot_config) and not dovecot, "--user and --dovecot-config go with --dovecot"),
        (not all(name.strip() for name in users), "--user is empty"),
        ((password_file or token_file) and not urls, "--password-file and --token-file go with --imap"),
        (password_file and token_file, "give --password-file or --token-file, not both"),
        ((spam_folder or ham_folder or refresh) and not has_server, "folder names and --refresh need a server"),
        (set(map(folded, spam_folder)) & set(map(folded, ham_folder)), "a folder cannot hold both spam and ham"),
        (refresh and (has_paths or kind), "--refresh takes no paths and no --model"),
        (dry_run and not (has_server or has_paths), "--dry-run needs --dovecot, --imap, --spam, --ham or --index"),
    ):
        if is_wrong:
            raise click.UsageError(advice)
    if undo:
        _undo(config, since, as_json)
        return
    accounts = local.accounts(dovecot_config, users) if dovecot else []
    accounts += [
        remote.account(url, partial(_secret, file=token_file or password_file), bool(token_file)) for url in urls
    ]
    named: dict[str, Use] = {**dict.fromkeys(spam_folder, "spam"), **dict.fromkeys(ham_folder, "ham")}
    store, reader = Store(config.store), Reader()
    # A dry run must not make a store.
    site = None if dry_run and not (store.path if config.database else store.database).exists() else Site(config)
    reading = ServerReading(site, refresh, reader.report) if accounts else None
    with tempfile.TemporaryFile(dir=site.store.path if site else None) as file:
        intake = Intake(file)
        _read_paths(intake, reader, spam, ham, index)
        if reading:
            reading.read(intake, accounts, named, config.learning.max_samples, progress)
        leave_out_spam_folders(site, intake)
        if dry_run or not site:
            _say_plan(intake.folders, as_json)
        else:
            _say_left_out(intake.folders)
            if not intake.waiting:
                reader.finish()
            admin = Reporter(Rank.ADMIN, login_name())
            with progress("Fitting", FOLDS + 1) as advance:
                outcomes = trainings.train(site, intake, admin, kind, warn, advance, reading)
            _say_result(site, outcomes, reader.failures, as_json)
            if not refresh:
                trainings.require_useful_model(site)
    reader.finish()
