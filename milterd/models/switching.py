"""The admin's choice of the generation in service: list, roll back, accept and resume."""

from typing import Literal

from milterd.errors import MilterdError
from milterd.models import trainer
from milterd.models.manifests import Manifest, current_folder, list_manifests
from milterd.models.registry import Learning, Pin, follow_site, read_learning, switch_to, update_learning
from milterd.storage.site import Site

State = Literal["active", "pinned", "held back", "-"]


def generations(site: Site) -> list[tuple[Manifest, State]]:
    """List the site's generations, oldest first."""
    follow_site(site)
    learning = read_learning(site)
    states: dict[str, State] = {learning.candidate: "held back"}
    if current := current_folder(site.store):
        states[current.name] = "pinned" if learning.pinned else "active"
    return [(manifest, states.get(manifest.id, "-")) for manifest in list_manifests(site.store)]


def roll_back(site: Site, generation: str | None = None) -> str:
    """Activate a generation, by default the one before the active one, and keep it in service. Returns its ID."""
    with site.database.lock("trainer"):
        known = {manifest.id: state for manifest, state in generations(site)}
        if generation is None:
            current = current_folder(site.store)
            earlier = [name for name, state in known.items() if current and name < current.name and state == "-"]
            if not earlier:
                fix = "`milterd learn --undo` or `--forget` withdraws labels"
                raise MilterdError("there is no earlier generation", fix)
            generation = earlier[-1]
        if generation not in known:
            raise MilterdError(f"there is no generation {generation!r}", "`milterd model list` shows them")
        return switch_to(site, generation, Pin.ROLLBACK).id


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
