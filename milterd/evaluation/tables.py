"""An evaluation in words and tables, the same for the terminal and the report. Cells are plain text."""

from collections.abc import Sequence
from typing import NamedTuple

from milterd.bayes.metrics import Interval, Share
from milterd.bayes.scale import MIN_HAM_TO_ENFORCE, NEW_SPAM_MISSED
from milterd.evaluation.measure import Evaluation, Mistake
from milterd.text import counted

_MEASURES = {
    "Ham flagged": "ham_flagged",
    "Spam missed": "spam_missed",
    "Accuracy": "accuracy",
    "Precision": "precision",
    "Recall": "recall",
    "F1": "f1",
    "1 - AUC": "auc_error",
    "Spam missed at 0.1% ham flagged": "missed_at_1_in_1000",
    "Spam missed at 1% ham flagged": "missed_at_1_in_100",
}
_SUBJECT_CHARACTERS = 60
COVERAGE = (
    "These figures cover mail like the samples, judged by content alone. Of spam that is new to a site, "
    f"about {NEW_SPAM_MISSED:.0%} passes at the default level."
)


class Table(NamedTuple):
    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def percent(fraction: float) -> str:
    """Give enough digits that neither a small share nor one near 100% looks perfect."""
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    nearest, decimals = min(fraction, 1 - fraction), 1
    while nearest < 10 ** -(decimals + 1):
        decimals += 1
    return f"{fraction:.{decimals}%}"


def bounds(interval: Interval) -> str:
    return f"{percent(interval.low)} to {percent(interval.high)}"


def tally(part: Share) -> str:
    return f"{part.count:,} of {part.total:,}"


def introduction(evaluation: Evaluation) -> list[str]:
    train, test = evaluation.train, evaluation.test
    which = "the newest 30%" if evaluation.split == "future" else "three messages in every ten"
    lines = [
        f"Trained on {train.spam:,} spam and {train.ham:,} ham from {evaluation.source}.",
        f"Tested on {test.spam:,} spam and {test.ham:,} ham: {which} (the {evaluation.split} split).",
    ]
    if evaluation.repeats:
        lines.append(f"Left out of training: {counted(evaluation.repeats, 'message')} that the test part also holds.")
    return lines


def confusion(evaluation: Evaluation) -> Table:
    heading, spam, ham = ["label"], ["spam"], ["ham"]
    for kind, result in evaluation.models.items():
        heading += [f"{kind}: spam", f"{kind}: ham"]
        spam += [f"{result.confusion[cell]:,}" for cell in ("spam_caught", "spam_missed")]
        ham += [f"{result.confusion[cell]:,}" for cell in ("ham_flagged", "ham_passed")]
    note = "The textbook model says spam when that is the likelier class." if "textbook" in evaluation.models else ""
    return Table("Confusion matrix", heading, [spam, ham], note)


def measures(evaluation: Evaluation) -> Table:
    heading = ["measure", *(cell for kind in evaluation.models for cell in (kind, "count", "95% interval"))]
    rows = []
    for label, field in _MEASURES.items():
        rows.append([label])
        for result in evaluation.models.values():
            figure = getattr(result, field)
            rows[-1] += [percent(figure.value), tally(figure) if isinstance(figure, Share) else "-", bounds(figure)]
    return Table("Measures", heading, rows)


def levels(evaluation: Evaluation) -> Table:
    result = evaluation.models["weighted"]
    rows = [
        [
            f"{row.points:g}" + (" (tag_at)" if row.points == evaluation.tag_at else ""),
            tally(row.ham_rejected),
            bounds(row.ham_rejected),
            (percent(row.expected_ham_share) if row.expected_ham_share else "-") + " (extrapolated)" * row.extrapolated,
            f"{row.spam_rejected.total - row.spam_rejected.count:,} of {row.spam_rejected.total:,}",
            percent(1 - row.spam_rejected.value),
        ]
        for row in result.thresholds
    ]
    heading = ["points", "ham flagged", "95% interval", "aimed at", "spam missed", "share"]
    caveat = f"With under {MIN_HAM_TO_ENFORCE:,} distinct ham samples, the daemon would only tag."
    return Table("What each level would have done", heading, rows, "" if result.can_enforce else caveat)


def _mistakes(what: str, listed: Sequence[Mistake], total: int, option: str) -> Table:
    rows = [[f"{mistake.score:.1f}", mistake.source, mistake.subject[:_SUBJECT_CHARACTERS]] for mistake in listed]
    title = f"{what}: " + (f"the worst {len(rows)} of {total:,}" if total > len(rows) else str(total))
    note = f"If a label is wrong, correct it at its source, or in the store with `milterd learn {option}`."
    return Table(title, ["points", "message", "subject"], rows, note if rows else "")


def mistakes(evaluation: Evaluation) -> list[Table]:
    result = evaluation.models["weighted"]
    return [
        _mistakes("Ham flagged", result.worst_flagged, result.ham_flagged.count, "--spam"),
        _mistakes("Spam missed", result.worst_missed, result.spam_missed.count, "--ham"),
    ]
