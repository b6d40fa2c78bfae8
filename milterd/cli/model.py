"""`milterd model`."""

from pathlib import Path

import click

from milterd.bayes.textbook import Textbook
from milterd.cli.common import json_option, say, say_json, say_table, site_options
from milterd.cli.status import describe_estimate
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.learning import trainer
from milterd.learning.importing import import_model, textbook_from_samples
from milterd.learning.publishing import switch_to
from milterd.models.generations import load_current
from milterd.models.manifests import current_folder, list_manifests
from milterd.models.probability_files import probability_files
from milterd.models.registry import follow_site, read_learning, update_learning
from milterd.storage.files import write_file
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.text import local_time


def _open(config: Config) -> Site:
    site = Site.existing(config)
    if site.database.shared:
        follow_site(site)
    return site


def _active(site: Site) -> str:
    folder = current_folder(site.store)
    return folder.name if folder else ""


@click.group()
def model() -> None:
    """List, roll back, export and import model generations."""


@model.command("list")
@json_option
@site_options
def list_generations(config: Config, as_json: bool) -> None:
    """Show each generation's samples and estimated errors, oldest first."""
    site = _open(config)
    learning, active = read_learning(site), _active(site)
    states = {learning.candidate: "held back", active: "pinned" if learning.pinned else "active"}
    manifests = list_manifests(site.store)
    if as_json:
        for manifest in manifests:
            shown = {name: getattr(manifest, name) for name in ("id", "created", "kind", "origin", "estimate")}
            counts = {"spam": manifest.spam, "ham": manifest.ham}
            say_json(
                shown
                | {"samples": counts, "active": manifest.id == active, "held_back": manifest.id == learning.candidate}
            )
        return
    say_table(
        ("id", "state", "built", "kind", "by", "spam", "ham", "estimated mistakes"),
        (
            (
                *(
                    manifest.id,
                    states.get(manifest.id, "-"),
                    local_time(manifest.created),
                    manifest.kind,
                    manifest.origin,
                ),
                *(
                    manifest.spam,
                    manifest.ham,
                    describe_estimate(manifest.estimate) if manifest.estimate else "unknown",
                ),
            )
            for manifest in manifests
        ),
    )


@model.command()
@click.argument("generation", required=False)
@site_options
def rollback(config: Config, generation: str | None) -> None:
    """Go back to the generation before the active one, or to GENERATION, and stay there."""
    site = _open(config)
    with site.database.lock("trainer"):
        known = [manifest.id for manifest in list_manifests(site.store)]
        if generation is None:
            active, candidate = _active(site), read_learning(site).candidate
            generation = max((name for name in known if name < active and name != candidate), default=None)
            if generation is None:
                raise MilterdError(
                    "there is no earlier generation", "`milterd learn --undo` or `--forget` withdraws labels"
                )
        if generation not in known:
            raise MilterdError(f"there is no generation {generation!r}", "`milterd model list` shows them")
        switch_to(site, generation, pinned=f"rolled back to {generation}")
    say(f"Model {generation} is active, and stays until `milterd model resume` or `milterd train`.")


@model.command()
@site_options
def resume(config: Config) -> None:
    """Lift a rollback or an import, and rebuild from the stored samples."""
    site = _open(config)
    with site.database.lock("trainer"):
        update_learning(site, pinned="")
    trainer.apply_corrections(site)
    learning = read_learning(site)
    if learning.pinned:
        raise MilterdError(f"{learning.pinned}", "add samples with `milterd train`")
    say(f"Corrections apply again. The active model is {learning.active or 'none'}.")
    if learning.held_back:
        say(f"Model {learning.candidate} is held back: {learning.held_back}.")


@model.command()
@site_options
def accept(config: Config) -> None:
    """Activate the generation that was held back."""
    site = _open(config)
    with site.database.lock("trainer"):
        candidate = read_learning(site).candidate
        if not candidate:
            raise MilterdError("no generation is held back", "`milterd model list` shows them all")
        switch_to(site, candidate, pinned="")
    say(f"Model {candidate} is active.")


@model.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@site_options
def export(config: Config, folder: Path) -> None:
    """Write the textbook model's probability files into DIR.

    If the active model is a weighted one, they are counted from the stored samples.
    """
    classifier = load_current(Store(config.store)).model.classifier
    if not isinstance(classifier, Textbook):
        classifier = textbook_from_samples(_open(config))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in probability_files(classifier).items():
        write_file(folder / name, content)
    say(f"Wrote {len(classifier.vocabulary.words):,} words to {folder}.")


@model.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR")
@site_options
def import_files(config: Config, folder: Path) -> None:
    """Activate the probability files in DIR. They stay in service until the next `milterd train`."""
    manifest = import_model(Site(config), folder)
    say(
        f"Model {manifest.id} is active"
        + ("." if manifest.scale.can_enforce else "; until it is calibrated on 1,000 ham samples, it only tags.")
    )
