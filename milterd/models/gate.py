"""Hold back a model that corrections made clearly worse, and find whose corrections did it."""

import math
from collections import Counter
from collections.abc import Sequence

from milterd.bayes import ModelKind
from milterd.bayes.build import Build
from milterd.bayes.scale import MIN_SAMPLES, Estimate
from milterd.models.manifests import Manifest
from milterd.samples.samples import Counts, Entry

MAX_SUSPECTS = 3
_SIMILAR_SIZE = 0.05


def _clear_rise(mistake: str, before: float, wrong: int, samples: int, least: float, errors: float = 3) -> str:
    after = wrong / samples
    noise = math.sqrt((before * (1 - before) + after * (1 - after)) / samples)
    if after - before <= max(least, errors * noise):
        return ""
    return f"it {mistake.format(f'{after:.2%}')}, against {before:.2%} before"


def _is_telling(estimate: Estimate) -> bool:
    return min(estimate.spam, estimate.ham) >= MIN_SAMPLES


def objection(active: Estimate | None, candidate: Estimate | None, of_users: bool = False) -> str:
    """Say how the candidate is clearly worse on trusted mail, if it is."""
    if not active or not candidate or not _is_telling(active):
        return ""
    reasons = [
        _clear_rise("flags {} of trusted ham", active.flagged_share, candidate.ham_flagged, candidate.ham, 0.003),
        _clear_rise("misses {} of trusted spam", active.missed_share, candidate.spam_missed, candidate.spam, 0.05),
    ]
    # The share that leans towards spam is tested only against the model of the admin's samples, since an admin who
    # adds a folder of spam raises it harmlessly. Both models are then measured on the same mail, so the margin is less.
    if of_users:
        mistake, before = "leans towards spam on {} of trusted ham", active.ham_leaning / active.ham
        reasons.append(_clear_rise(mistake, before, candidate.ham_leaning, candidate.ham, 0.01, errors=1.75))
    if any(reasons):
        return next(filter(None, reasons))
    # On little mail this figure swings widely, so the allowance is what a few wholly misplaced messages would add.
    if candidate.auc_error > 2 * active.auc_error + max(0.001, 2 / min(candidate.spam, candidate.ham)):
        return f"its (1 - AUC) on trusted mail is {candidate.auc_error:.3%}, against {active.auc_error:.3%} before"
    return ""


def _growths(earlier: Estimate, now: Estimate) -> tuple[float, float]:
    return now.spam / earlier.spam - 1, now.ham / earlier.ham - 1


def is_on_similar_samples(earlier: Estimate | None, now: Estimate) -> bool:
    return earlier is not None and all(abs(growth) < _SIMILAR_SIZE for growth in _growths(earlier, now))


def comparable(active: Manifest | None, kind: ModelKind, candidate: Build) -> Estimate | None:
    """Return the estimate of the model in service, if the candidate can fairly be held to it.

    A model of fewer samples is rightly worse, as after the admin has lowered `learning.max_samples`.
    """
    if not (active and active.estimate and candidate.estimate) or active.origin == "import" or active.kind != kind:
        return None
    return active.estimate if min(_growths(active.estimate, candidate.estimate)) > -_SIMILAR_SIZE else None


def useless(in_service: Estimate | None, candidate: Estimate | None) -> str:
    """Say so if the candidate catches next to nothing, or under a third as much as the model in service."""
    if not candidate or not _is_telling(candidate):
        return ""
    caught_before = 1 - in_service.missed_share if in_service and _is_telling(in_service) else 0
    if candidate.catches_next_to_nothing or 3 * (1 - candidate.missed_share) < caught_before:
        return f"it would miss {candidate.missed_share:.0%} of spam, so the ham samples probably hold spam"
    return ""


def has_lost_samples(active: Manifest, left: Counts) -> bool:
    """Tell whether most samples have gone, as with a lost database. A new label must not then undo all training."""
    return not active.tags_only and active.origin != "import" and min(left.spam, left.ham) < MIN_SAMPLES // 2


def suspects(entries: Sequence[Entry], build: Build) -> list[list[str]]:
    """List whom to try leaving out: the user whose labels go most against the rest, then a few more, and then all."""
    dissent: Counter[str] = Counter()
    for position, log_odds in build.unseen_log_odds.items():
        entry = entries[position]
        if not entry.is_trusted:
            probability = build.model.scale.probability(log_odds)
            dissent[entry.reporter] += round(100 * (1 - probability if entry.spam else probability))
    ranked = [name for name, _ in dissent.most_common()]
    return [ranked[:number] for number in range(1, len(ranked) + 1) if number <= MAX_SUSPECTS or number == len(ranked)]
