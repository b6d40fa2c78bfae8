"""The admin's choice of the generation in service: list, roll back, accept and resume."""

from typing import Literal, NamedTuple

from milterd.errors import MilterdError
from milterd.models import trainer
from milterd.models.manifests import Manifest, current_folder, list_manifests
from milterd.models.publishing import switch_to
from milterd.models.registry import Learning, Pin, follow_site, read_learning, update_learning
from milterd.storage.site import Site


class Listed(NamedTuple):
    manifest: Manifest
    state: Literal["active", "pinned", "held back", "-"]


def generations(site: Site) -> list[Listed]:
    """List the site's generations, oldest first."""
    if site.database.shared:
        follow_site(site)
    learning, current = read_learning(site), current_folder(site.store)

    def listed(manifest: Manifest) -> Listed:
        if current and manifest.id == current.name:
            return Listed(manifest, "pinned" if learning.pinned else "active")
        return Listed(manifest, "held back" if manifest.id == learning.candidate else "-")

    return list(map(listed, list_manifests(site.store)))


def roll_back(site: Site, generation: str | None = None) -> str:
    """Activate a generation, by default the one before the active one, and keep it in service. Returns its ID."""
    with site.database.lock("trainer"):
        known = generations(site)
        if generation is None:
            current = current_folder(site.store)
            served = [manifest.id for manifest, state in known if state != "held back"]
            generation = max((name for name in served if current and name < current.name), default=None)
            if generation is None:
                raise MilterdError(
                    "there is no earlier generation", "`milterd learn --undo` or `--forget` withdraws labels"
                )
        if all(manifest.id != generation for manifest, _ in known):
            raise MilterdError(f"there is no generation {generation!r}", "`milterd model list` shows them")
        switch_to(site, generation, Pin.ROLLBACK)
    return generation


def accept(site: Site) -> Manifest:
    """Activate the generation that the gate held back."""
    with site.database.lock("trainer"):
        follow_site(site)
        candidate = read_learning(site).candidate
        if not candidate:
            raise MilterdError("no generation is held back", "`milterd model list` shows them all")
        return switch_to(site, candidate, Pin.NONE)


def resume(site: Site) -> Learning:
    """Lift a rollback or an import, and rebuild from the stored samples."""
    with site.database.lock("trainer"):
        update_learning(site, pinned=Pin.NONE)
    trainer.apply_corrections(site)
    learning = read_learning(site)
    if learning.pinned:
        raise MilterdError(learning.pinned, "add samples with `milterd train`")
    return learning
