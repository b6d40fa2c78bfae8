"""A classifier with its points scale. `Model.judge` is the one step from a message to a verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from milterd.bayes.padding import facts_for_spam, worst_stretch
from milterd.bayes.scale import MAX_POINTS, TAG_AT, Scale
from milterd.bayes.textbook import Textbook
from milterd.bayes.tokens import Tokens
from milterd.bayes.weighted import Sums, Weighted
from milterd.mail.message import Message

Classifier = Weighted | Textbook

# To be flagged, a message needs this much resemblance to spam, in log-odds, or this share of the evidence that the
# threshold asks for if that is more. Evidence beyond the threshold makes up for a little of it.
_LEAST_RESEMBLANCE, _RESEMBLANCE_SHARE, _SURPLUS_SHARE = 3.6, 0.7, 0.35
_RESEMBLANCE_PER_DECADE = 0.7  # Each further five points need this share more.
# Good mail, too, has stretches that favour spam, so leaving out one end of a text costs this much in log-odds.
_CUT_COST, _DOUBTFUL_CUT_COST = 4.5, 1.0
# The search for padding costs as much as tokenizing, and these spare most good mail from it.
_PADDED_CHARACTERS, _PADDED_STRONG_TOKENS, _PADDED_STRONG_SHARE = 600, 20, 0.18
_HOPELESS_STRETCH = -1.0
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

    def reports_spam(self, verdict: Verdict) -> bool:
        """The answer of `score` and `evaluate`: for the textbook model, the plain comparison of the joints."""
        if isinstance(self.classifier, Textbook):
            return verdict.log_odds > 0 or verdict.score == MAX_POINTS
        return verdict.score >= TAG_AT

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
        """Count the whole message, unless it then passes while a stretch of its text is clearly spam."""
        if isinstance(self.classifier, Textbook):
            log_odds = self.classifier.log_odds(tokens)
            return Weighing(message, log_odds, log_odds)
        sums = self.classifier.ratios.sums(tokens)
        log_odds = self.classifier.prior_log_odds + sums.total
        whole = Weighing(message, log_odds, self._limited(self.classifier, tokens, log_odds))
        if whole.limited < self.scale.threshold and _may_be_padded(message, sums):
            return self._weigh_stretch(self.classifier, whole) or whole
        return whole

    def _weigh_stretch(self, classifier: Weighted, whole: Weighing) -> Weighing | None:
        if not _is_suspect_without_text(classifier, whole.counted):
            return None
        stretch = worst_stretch(classifier, whole.counted.text, _CUT_COST)
        if not stretch.cuts or stretch.rough_log_odds < _HOPELESS_STRETCH:
            return None
        part = replace(whole.counted, text=stretch.text)
        tokens = classifier.tokenize(part)
        own = classifier.log_odds(tokens)
        log_odds = self._limited(classifier, tokens, own) - _CUT_COST * stretch.cuts
        if log_odds < self.scale.threshold:
            return None
        limited = min(log_odds, self.scale.threshold + _PADDED_DECADES * self.scale.decade)
        log_odds = max(limited, whole.log_odds)
        return Weighing(part, log_odds, limited, padding=log_odds - own)

    @cached_property
    def _needed_resemblance(self) -> float:
        return max(_LEAST_RESEMBLANCE, _RESEMBLANCE_SHARE * (self.scale.threshold - self.classifier.prior_log_odds))

    def _limited(self, classifier: Weighted, tokens: Tokens, log_odds: float) -> float:
        """Keep no more of the evidence for spam than the message's resemblance to spam bears out."""
        if log_odds <= classifier.prior_log_odds or not classifier.resemblance:
            return log_odds
        resemblance = classifier.resemblance.sums(tokens).total + _SURPLUS_SHARE * (log_odds - self.scale.threshold)
        decades = (resemblance / self._needed_resemblance - 1) / _RESEMBLANCE_PER_DECADE
        limit = self.scale.threshold + decades * self.scale.decade
        return min(log_odds, max(limit, classifier.prior_log_odds))


def _is_suspect_without_text(classifier: Weighted, message: Message) -> bool:
    """Padded spam still has the headers, subject and links of spam. Good mail with a spam-like footer does not."""
    if not classifier.resemblance:  # A model of the first format would flag too much good mail.
        return False
    tokens = classifier.tokenize(replace(message, text=""))
    return classifier.ratios.sums(tokens).total > 0 and classifier.resemblance.sums(tokens).total > 0


def _may_be_padded(message: Message, sums: Sums) -> bool:
    least = max(_PADDED_STRONG_TOKENS, _PADDED_STRONG_SHARE * sums.strong)
    return sums.strong_for_spam >= least and len(message.text) >= _PADDED_CHARACTERS
