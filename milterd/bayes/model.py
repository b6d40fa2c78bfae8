"""A classifier with its points scale. `Model.judge` is the one step from a message to a verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from milterd.bayes.padding import facts_for_spam, worst_stretch
from milterd.bayes.scale import MAX_POINTS, TAG_AT, Scale
from milterd.bayes.textbook import Textbook
from milterd.bayes.tokens import Tokens
from milterd.bayes.weighted import MARGIN, Floats, Weighted, add_up
from milterd.mail.message import Message

Classifier = Weighted | Textbook

_LEAST_RESEMBLANCE = 0.75 * MARGIN  # What a message needs to be flagged.
# Good mail, too, has stretches that favour spam, so leaving out one end of a text costs this much in log-odds.
_CUT_COST, _DOUBTFUL_CUT_COST = 4.5, 1.0
_HEADERS_COST = 4.5
# The search for padding costs as much as tokenizing, and these spare most good mail from it.
_PADDED_STRONG_TOKENS, _PADDED_STRONG_SHARE = 20, 0.18
_PADDED_DECADES = 0.5  # Good mail may quote spam, so a part of a message earns at most 7.5 points.


class Verdict(NamedTuple):
    score: float
    probability: float
    log_odds: float


class Weighing(NamedTuple):
    """One way to count a message's evidence."""

    counted: Message
    """The message, less any padding, and with as much of its doubtful text as counts."""
    log_odds: float
    limited: float
    """The log-odds that give the points: less than `log_odds` if the message resembles spam too little."""
    padding: float | None = None
    """If some text was left out as padding, what is still allowed for it in `log_odds`."""
    has_doubtful: bool = False


@dataclass(frozen=True)
class Model:
    classifier: Classifier
    scale: Scale

    def judge(self, message: Message, tokens: Tokens | None = None) -> Verdict:
        """A caller that has the message's tokens already may pass them."""
        return self.verdict(self.weigh(message, tokens))

    def verdict(self, weighing: Weighing) -> Verdict:
        if weighing.counted.gtube:
            return Verdict(MAX_POINTS, 1.0, weighing.log_odds)
        return Verdict(self.scale.points(weighing.limited), self.scale.probability(weighing.limited), weighing.log_odds)

    def reports_spam(self, verdict: Verdict, tag_at: float = TAG_AT) -> bool:
        """The `spam` of JSON output and of `evaluate`: for the textbook model, the plain comparison of the joints."""
        if isinstance(self.classifier, Textbook):
            return verdict.log_odds > 0 or verdict.score == MAX_POINTS
        return verdict.score >= tag_at

    def weigh(self, message: Message, tokens: Tokens | None = None) -> Weighing:
        """Count the message with its doubtful text only if that favours spam."""
        certain = self._weigh_without_padding(message, self.classifier.tokenize(message) if tokens is None else tokens)
        if not message.doubtful and not message.doubtful_facts:
            return certain
        fuller = self._with_doubtful(message)
        doubtful = self._weigh_without_padding(fuller, self.classifier.tokenize(fuller))
        if doubtful.limited > certain.limited and doubtful.log_odds > certain.log_odds:
            return doubtful._replace(has_doubtful=True)
        return certain

    def _with_doubtful(self, message: Message) -> Message:
        """Add only what favours spam, so that good words or links put beside it cancel nothing."""
        text, facts = message.doubtful, message.doubtful_facts
        if isinstance(self.classifier, Weighted):
            text = worst_stretch(self.classifier, text, _DOUBTFUL_CUT_COST).text
            facts = facts_for_spam(self.classifier, facts)
        # Where there are too many facts, the first ones are dropped.
        return replace(message, text=f"{message.text} {text}".strip(), facts=facts + message.facts)

    def _weigh_without_padding(self, message: Message, tokens: Tokens) -> Weighing:
        """Count the whole message, unless it then passes while a part of it is clearly spam."""
        if isinstance(self.classifier, Textbook):
            log_odds = self.classifier.log_odds(tokens)
            return Weighing(message, log_odds, log_odds)
        rows = self.classifier.ratios.rows(tokens)
        whole = self._weigh_whole(self.classifier, message, tokens, rows)
        if whole.limited < self.scale.threshold and _may_be_padded(rows):
            return self._weigh_part(self.classifier, whole) or whole
        return whole

    def _weigh_whole(self, classifier: Weighted, message: Message, tokens: Tokens, rows: Floats) -> Weighing:
        """Keep no more of the evidence for spam than the message's resemblance to spam bears out."""
        evidence, signs = add_up(rows), classifier.sign_log_odds(message)
        log_odds = classifier.prior_log_odds + evidence + signs
        if evidence + signs <= 0 or not classifier.resemblance:
            return Weighing(message, log_odds, log_odds)
        limit = self.scale.threshold + classifier.resemblance.total(tokens) + signs - _LEAST_RESEMBLANCE
        return Weighing(message, log_odds, min(log_odds, max(limit, classifier.prior_log_odds)))

    def _weigh_part(self, classifier: Weighted, whole: Weighing) -> Weighing | None:
        """Leave out the ends of the text, and the headers with the subject, where they speak for good mail."""
        stretch = worst_stretch(classifier, whole.counted.text, _CUT_COST)
        part, cost = replace(whole.counted, text=stretch.text), _CUT_COST * stretch.cuts
        if classifier.ratios.total(classifier.tokenize(replace(part, text=""))) <= 0:
            part, cost = replace(part, fields="", subject=""), cost + _HEADERS_COST
        if not cost:
            return None
        tokens = classifier.tokenize(part)
        own = self._weigh_whole(classifier, part, tokens, classifier.ratios.rows(tokens))
        if own.limited - cost < self.scale.threshold:
            return None
        limited = min(own.limited - cost, self.scale.threshold + _PADDED_DECADES * self.scale.decade)
        log_odds = max(limited, whole.log_odds)
        return Weighing(part, log_odds, limited, padding=log_odds - own.log_odds)


def _may_be_padded(rows: Floats) -> bool:
    for_spam = np.count_nonzero(rows[:, 1] > 0)
    return bool(for_spam >= _PADDED_STRONG_TOKENS and for_spam >= _PADDED_STRONG_SHARE * rows[:, 2].sum())
