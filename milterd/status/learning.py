"""What limits the model, and what keeps labels from taking effect."""

from collections.abc import Iterator

from milterd.bayes.advice import sample_advice
from milterd.bayes.scale import MIN_HAM_TO_ENFORCE, MIN_SAMPLES
from milterd.filtering.policy import not_ready_reason
from milterd.models.manifests import Manifest
from milterd.models.registry import Learning
from milterd.samples.samples import Counts
from milterd.status.notes import Note
from milterd.text import counted


def model_notes(manifest: Manifest | None, counts: Counts) -> Iterator[Note]:
    estimate = manifest.estimate if manifest else None
    if manifest and manifest.ready:
        if not manifest.scale.can_enforce:
            yield Note(
                f"the model rests on {manifest.scale.distinct_ham:,} distinct ham samples",
                f"below {MIN_HAM_TO_ENFORCE:,}, rejecting and holding fall back to tagging",
            )
    elif estimate and estimate.catches_next_to_nothing:
        yield Note(
            f"the model would miss {estimate.missed_share:.0%} of spam, as when the ham holds spam, so it is not used",
            "take that training back with `milterd train --undo`, and check the folders with `train --dry-run`",
            "not ready",
        )
    elif min(counts.spam, counts.ham) >= MIN_SAMPLES:
        yield Note("no model is ready, though there are samples enough", "run `milterd train`", "not ready")
    else:
        fix = "mail gets only X-Milterd until `milterd train` has them"
        yield Note(not_ready_reason(counts.spam, counts.ham), fix, "not ready")
    for advice in sample_advice(counts.spam, counts.ham, estimate):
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
