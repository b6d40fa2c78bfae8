"""Why a message got its log-odds, in words that appear in it. The contributions and the prior add up exactly."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from milterd.bayes.model import Classifier, Model, Verdict, Weighing
from milterd.bayes.textbook import Textbook
from milterd.bayes.tokens import MAX_GRAM_BYTES, hash_message
from milterd.bayes.weighted import Weighted
from milterd.mail.message import Message


class Evidence(NamedTuple):
    where: str
    """A header's name, "text", or the kind of a fact, such as "link"."""
    text: str
    contribution: float
    """In log-odds: positive for spam."""


class Explanation(NamedTuple):
    verdict: Verdict
    evidence: list[Evidence]
    """The strongest first. With the prior, it adds up to the verdict's log-odds."""
    limited_from: float | None
    """The points that the evidence alone would give, if the verdict has fewer."""
    notes: list[str]
    """Whole sentences on how the points came from the evidence. They hold nothing from the message."""


PADDING = "(what was left out as padding)"
_FACT_KINDS = ("link", "file", "attached", "signed", "sign")


def _weighted_evidence(classifier: Weighted, message: Message) -> list[Evidence]:
    """Give each token's contribution to the words that it overlaps: half of a pair to each, a 4-gram by its middle."""
    hashed = hash_message(message, classifier.bits)
    fields, facts, text = hashed.sections
    source = b"\n".join(hashed.sections)
    starts, ends = hashed.edges[::2], hashed.edges[1::2]
    tokens, occurrences, counts = np.unique(hashed.slots, return_inverse=True, return_counts=True)
    shares = (classifier.ratios.contributions(tokens) / counts)[occurrences]

    numbers = np.arange(len(starts))
    text_start = len(fields) + len(facts) + 2
    field_grams = np.arange(max(len(fields) - 3, 0))
    text_grams = np.arange(max(min(len(text), MAX_GRAM_BYTES) - 3, 0)) + text_start
    field_owners = starts.searchsorted(field_grams + 2, "right") - 1
    text_owners = starts.searchsorted(text_grams + 2, "right") - 1
    # Punctuation before the first word of the text belongs to no word.
    text_owners[text_owners < hashed.first_text_word] = len(starts)
    field_pairs, text_pairs = numbers[: max(hashed.first_fact - 1, 0)], numbers[hashed.first_text_word : -1]
    totals = np.zeros(len(starts) + 1)
    for second in (0, 1):
        owners = np.concatenate((field_owners, field_pairs + second, numbers, text_pairs + second, text_owners))
        np.add.at(totals, owners, shares / 2)

    found = [Evidence("text", "(punctuation)", float(totals[-1]))]
    for fact in classifier.signs.keys() & message.facts:
        found.append(Evidence("sign", fact.removeprefix("sign:"), classifier.signs[fact]))
    subject_end = text_start + len(message.subject.encode())
    for start, end, total in zip(starts.tolist(), ends.tolist(), totals.tolist(), strict=False):
        word = source[start:end].decode(errors="ignore")
        kind, _, value = word.partition(":")
        if start < len(fields):
            line = source.rfind(b"\n", 0, start) + 1
            colon = source.index(b":", line) if b":" in source[line : len(fields)] else end
            found.append(Evidence(source[line:colon].decode(), "(present)" if start < colon else word, total))
        elif start < text_start and kind in _FACT_KINDS and word in message.facts:
            found.append(Evidence(kind, value, total))
        else:
            found.append(Evidence("subject" if start < subject_end else "text", word, total))
    return found


def explain(classifier: Classifier, message: Message, padding: float | None = None) -> list[Evidence]:
    """Return each word's contribution, the strongest first."""
    if isinstance(classifier, Textbook):
        tokens = classifier.tokenize(message)
        shares = zip(tokens.tolist(), classifier.contributions(tokens).tolist(), strict=True)
        found = [Evidence("text", classifier.vocabulary.words[row], share) for row, share in shares]
    else:
        found = _weighted_evidence(classifier, message)
    found.append(Evidence("text", PADDING, padding or 0))
    totals: defaultdict[tuple[str, str], float] = defaultdict(float)
    for where, text, contribution in found:
        totals[where, text] += contribution
    merged = (Evidence(where, text, total) for (where, text), total in totals.items() if total or text[:1] != "(")
    return sorted(merged, key=lambda item: -abs(item.contribution))


def _notes(weighing: Weighing, points: float, limited_from: float | None) -> list[str]:
    notes = []
    if weighing.has_doubtful:
        notes.append("The evidence includes text that may or may not show. Such text counts only towards spam.")
    if weighing.padding is not None:
        notes.append(
            "One stretch of the text is clearly spam, so what surrounds it was taken for padding. "
            "Good mail may quote spam, so the points for such a stretch are limited."
        )
    elif limited_from is not None:
        notes.append(
            f"The points were limited from {limited_from} to {points}, because part of the evidence only shows that "
            "the message is unlike the site's ham. Ordinary good mail can have the same language, words or form."
        )
    return notes


def explanation(model: Model, message: Message) -> Explanation:
    """Account for the verdict that `model.judge` gives."""
    weighing = model.weigh(message)
    verdict, evidence = model.verdict(weighing), explain(model.classifier, weighing.counted, weighing.padding)
    unlimited = model.scale.points(weighing.log_odds)
    limited_from = unlimited if unlimited > verdict.score else None
    return Explanation(verdict, evidence, limited_from, _notes(weighing, verdict.score, limited_from))
