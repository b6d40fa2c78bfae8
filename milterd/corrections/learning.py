"""What `milterd learn` does: read messages as corrections, apply them, and say what keeps them from taking effect."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

import msgspec

from milterd.config import Config
from milterd.corrections import applying, regulars
from milterd.corrections.correction import CORRECTION_OUTBOX, Correction, Way, read_marks, read_saved_marks
from milterd.corrections.effect import Effect, LabelEffect
from milterd.errors import MilterdError
from milterd.mail.identity import attached_messages
from milterd.mail.message import Message
from milterd.mailboxes.sources import Source
from milterd.models.manifests import ModelError
from milterd.models.registry import read_learning
from milterd.samples.reports import Rank, Reporter, Sample
from milterd.senders.published import Published
from milterd.storage import presence
from milterd.storage.database import DatabaseError, batches
from milterd.storage.layout import Store
from milterd.storage.site import Site

Warn = Callable[[object], object]
_CHANGES = (LabelEffect.LEARNED, LabelEffect.MOVED, LabelEffect.FORGOTTEN)


@cache
def _published(store: str) -> Published:
    found = Published(Store(store))
    found.refresh()
    return found


def read_corrections(
    config: Config, reporter: Reporter, spam: bool | None, attached: bool, source: Source
) -> list[Correction]:
    if attached:
        if not (originals := attached_messages(source.read())):
            raise MilterdError(f"{source.name} has no attached message", "forward the original as an attachment")
        sources = [Source(f"{source.name} (attachment {at})", content=raw) for at, raw in enumerate(originals, 1)]
        return [found for each in sources for found in read_corrections(config, reporter, spam, False, each)]
    sample, is_user = Sample.of(outline := source.outline(), source.name), reporter.rank == Rank.USER
    # Proof costs a DNS query and the whole message in memory, so it is sought only where it changes something.
    if spam is not None and (is_user or _published(config.store).is_regular(sample.sender)):
        marks = read_saved_marks(config, source.read())
    else:
        marks = read_marks(config, outline.headers, None)
    way, reference = Way.MOVE if is_user else Way.LABEL, source.name.lower()
    return [Correction(sample=sample, spam=spam, reporter=reporter, way=way, marks=marks, reference=reference)]


def _apply_or_keep(site: Site, corrections: list[Correction], warn: Warn) -> list[Effect]:
    try:
        applying.hand_over(site)  # Those that wait are older, and must not overrule these.
        return applying.apply(site, corrections)
    except DatabaseError as error:
        if not site.database.shared:
            raise
        warn(error)
    for correction in corrections:
        CORRECTION_OUTBOX.put(site.store, correction)
    return [Effect(LabelEffect.WAITING)] * len(corrections)


def _scorer(site: Site) -> Callable[[bytes], float | None]:
    """Return a function from a sample's reading to its score under the model that is current now."""
    from milterd.models.generations import load_current  # It loads numpy, which only `learn --wait` needs.

    with suppress(ModelError):  # The rebuild replaces a damaged model.
        model = load_current(site.store).model
        return lambda reading: model.judge(msgspec.msgpack.decode(reading, type=Message)).score
    return lambda _: None


def take_effect(site: Site, wait: bool, warn: Warn) -> None:
    """Build now if asked to, and say whatever keeps new labels from taking effect."""
    if wait:
        from milterd.models.trainer import apply_corrections

        regulars.publish(site)
        apply_corrections(site)
    learning = read_learning(site)
    if learning.pinned:
        warn(f"recorded, but not in effect: {learning.pinned}; `milterd model resume` lets corrections apply again")
    elif learning.held_back:
        warn(f"model {learning.candidate} is held back: {learning.held_back}; see `milterd status`")
    elif not wait and not site.database.shared and not presence.is_shown(site.store, "daemon"):
        warn("recorded; no daemon is running on this store, so it takes effect when one starts, or at `milterd train`")


def learn(
    site: Site, corrections: Iterable[Correction], wait: bool, warn: Warn
) -> Iterator[tuple[str, Effect, list[float | None]]]:
    """Yield each message's name and effect. With `wait`, rebuild the model, and add the scores before and after."""
    before = _scorer(site) if wait else None  # A daemon may rebuild as soon as the first label is in.
    done: list[tuple[str, Effect, bytes]] = []
    for batch in batches(corrections):
        for correction, effect in zip(batch, _apply_or_keep(site, batch, warn), strict=True):
            if sample := correction.sample:
                done.append((sample.name, effect, sample.reading if wait else b""))
    effects = {effect.label for _, effect, _ in done}
    if LabelEffect.WAITING not in effects and (wait or effects.intersection(_CHANGES)):
        take_effect(site, wait, warn)
    scorers = (before, _scorer(site)) if before else ()
    return ((name, effect, [score(reading) for score in scorers]) for name, effect, reading in done)
