"""Record the corrections that a command gives, and say what keeps them from taking effect."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from milterd.bayes.scale import MIN_SAMPLES
from milterd.errors import MilterdError
from milterd.mail.message import Message
from milterd.models.manifests import ModelError, current_folder
from milterd.models.registry import LEARNING
from milterd.samples import samples
from milterd.samples.reports import LABEL_OUTBOX, Report, Reporter
from milterd.samples.selection import MAX_PER_REPORTER
from milterd.storage import presence
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site


def record_or_keep(site: Site, reports: Sequence[Report], warn: Callable[[MilterdError], object]) -> Sequence[str]:
    """Record reports and return their outcomes. While a shared database is down, they are "waiting" on this host."""
    try:
        samples.hand_over_reports(site)
        return samples.record(site, reports)
    except DatabaseError as error:
        if not site.database.shared:
            raise
        warn(error)
    for report in reports:
        LABEL_OUTBOX.put(site.store, report)
    return ["waiting"] * len(reports)


def current_scorer(site: Site) -> Callable[[bytes], float | None]:
    """Return a function from a sample's reading to its score under the model that is current now."""
    from milterd.models.generations import load_generation  # It loads numpy, which only `learn --wait` needs.

    folder = current_folder(site.store)
    with suppress(ModelError):  # The rebuild replaces a damaged model.
        if folder:
            model = load_generation(folder).model
            return lambda reading: model.judge(msgspec.msgpack.decode(reading, type=Message)).score
    return lambda _: None


def obstacles(site: Site, author: Reporter, is_built: bool) -> Iterator[str]:
    """Say what keeps an author's labels from taking effect. `is_built` tells that a build has followed them."""
    with site.database.reading() as connection:
        learning, counts = LEARNING.get(connection), samples.count(connection)
        given = dict(samples.reporters(connection)).get(author, samples.Counts())
    for label, number in (("spam", given.spam), ("ham", given.ham)):
        if number > MAX_PER_REPORTER:
            yield f"only the newest {MAX_PER_REPORTER} of {author.name}'s {number} {label} labels count"
    if min(counts.spam, counts.ham) < MIN_SAMPLES and not learning.pinned:
        yield f"not ready: {counts.spam} spam and {counts.ham} ham samples, needs {MIN_SAMPLES} of each"
    if learning.pinned:
        yield f"recorded, but not in effect: {learning.pinned}; `milterd model resume` lets corrections apply again"
    elif learning.held_back:
        yield f"model {learning.candidate} is held back: {learning.held_back}; see `milterd status`"
    elif not is_built and not site.database.shared and not presence.is_shown(site.store, "daemon"):
        yield "recorded; no daemon is running on this store, so it takes effect when one starts, or at `milterd train`"
