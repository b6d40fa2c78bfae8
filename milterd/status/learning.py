"""What limits the model, and what keeps labels from taking effect."""

from collections.abc import Iterator

from milterd.bayes.advice import sample_advice
from milterd.bayes.scale import MIN_HAM_TO_ENFORCE, MIN_SAMPLES
from milterd.models.manifests import Manifest
from milterd.models.registry import Learning
from milterd.samples.samples import Counts
from milterd.status.notes import Note
from milterd.text import counted


def model_notes(manifest: Manifest, counts: Counts) -> Iterator[Note]:
    """`manifest` is that of the store's current model, or the starter's."""
    if not manifest.ready:
        fix = f"it needs {MIN_SAMPLES} samples of each class, with no spam among the ham: see `milterd train --dry-run`"
        yield Note(f"the starter model is in use, since {manifest.id} is not fit to tag mail", fix)
    elif manifest.tags_only:
        learned = f", adjusted by {counted(taught, 'sample')}," if (taught := manifest.spam + manifest.ham) else ""
        yield Note(
            f"the starter model{learned} is in use: it only tags",
            f"`milterd train` with {MIN_SAMPLES} or more samples of each class gives the site its own",
        )
    elif manifest.origin == "import" and not manifest.scale.distinct_ham:
        yield Note("the imported model only tags, since its risk is not known", "`milterd train` builds the site's own")
    elif not manifest.scale.can_enforce:
        yield Note(
            f"the model rests on {manifest.scale.distinct_ham:,} distinct ham samples, so it only tags",
            f"to hold or reject, `milterd train` on {MIN_HAM_TO_ENFORCE:,} or more different good messages",
        )
    for advice in sample_advice(counts.spam, counts.ham):
        yield Note(advice.cause, advice.fix)


def label_notes(learning: Learning, overruled: list[str], unattended_labels: int) -> Iterator[Note]:
    """`unattended_labels` wait for a build while no daemon is running to start one."""
    if learning.pinned:
        yield Note(
            f"not learning: {learning.pinned}", "with samples enough, `milterd model resume` or `train` lifts that"
        )
    elif unattended_labels:
        yield Note(
            f"{counted(unattended_labels, 'label')} not yet applied", "start `milterd serve` or run `milterd train`"
        )
    if learning.held_back:
        yield Note(
            f"held back model {learning.candidate}: {learning.held_back}",
            "use `milterd learn --undo --reporter NAME` or `milterd train --undo`, or `milterd model accept`",
        )
    if learning.unused_labels:
        yield Note(
            f"{counted(learning.unused_labels, 'label')} from users are over their limit",
            "`milterd learn` without --reporter has none",
        )
    if overruled:
        yield Note(
            f"the admin's label overrules a user's on {counted(len(overruled), 'sample')}, lately {overruled[0]}",
            "if the user is right, give it to `milterd learn` without --reporter",
        )
    if learning.last_error:
        yield Note(f"the last build failed: {learning.last_error}", "mend that, and run `milterd train`")
