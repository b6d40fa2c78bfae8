"""`milterd model`."""

from pathlib import Path

import click

from milterd.cli.common import json_option, say, say_json, say_table, site_options
from milterd.cli.status import describe_estimate
from milterd.config import Config
from milterd.models import switching
from milterd.models.importing import export_model, import_model
from milterd.models.manifests import Manifest
from milterd.storage.site import Site
from milterd.text import local_time


def _row(manifest: Manifest, state: str) -> list[object]:
    built = [manifest.id, state, local_time(manifest.created), manifest.kind, manifest.origin]
    mistakes = describe_estimate(manifest.estimate) if manifest.estimate else "unknown"
    return [*built, manifest.spam, manifest.ham, mistakes]


@click.group()
def model() -> None:
    """List, roll back, export and import model generations."""


@model.command("list")
@json_option
@site_options
def list_generations(config: Config, as_json: bool) -> None:
    """Show each generation's samples and estimated errors, oldest first."""
    generations = switching.generations(Site.existing(config))
    if as_json:
        for manifest, state in generations:
            shown = {name: getattr(manifest, name) for name in ("id", "created", "kind", "origin", "estimate")}
            counts = {"spam": manifest.spam, "ham": manifest.ham}
            say_json(
                shown | {"samples": counts, "active": state in ("active", "pinned"), "held_back": state == "held back"}
            )
        return
    rows = (_row(*listed) for listed in generations)
    say_table(("id", "state", "built", "kind", "by", "spam", "ham", "estimated mistakes"), rows)


@model.command()
@click.argument("generation", required=False)
@site_options
def rollback(config: Config, generation: str | None) -> None:
    """Go back to the generation before the active one, or to GENERATION, and stay there."""
    generation = switching.roll_back(Site.existing(config), generation)
    say(f"Model {generation} is active, and stays until `milterd model resume` or `milterd train`.")


@model.command()
@site_options
def resume(config: Config) -> None:
    """Lift a rollback or an import, and rebuild from the stored samples."""
    learning = switching.resume(Site.existing(config))
    say(f"Corrections apply again. The active model is {learning.active or 'the starter'}.")
    if learning.held_back:
        say(f"Model {learning.candidate} is held back: {learning.held_back}.")


@model.command()
@site_options
def accept(config: Config) -> None:
    """Activate the generation that was held back."""
    manifest = switching.accept(Site.existing(config))
    state = "is active" if manifest.ready else "would catch next to no spam, so the starter serves in its place"
    say(f"Model {manifest.id} {state}.")


@model.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@site_options
def export(config: Config, folder: Path) -> None:
    """Write the active model into DIR, for `model import`, with probability files for other programs."""
    say(f"Wrote model {export_model(config, folder).id} to {folder}.")


@model.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR")
@site_options
def import_files(config: Config, folder: Path) -> None:
    """Activate the export, or the probability files, in DIR until the next `milterd train`."""
    manifest = import_model(Site(config), folder)
    say(f"Model {manifest.id} ({manifest.kind}) is active{'' if manifest.scale.can_enforce else ', and only tags'}.")
