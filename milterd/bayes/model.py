"""A classifier with its points scale. `Model.judge` is the one step from a message to a verdict."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from milterd.bayes.padding import facts_for_spam, worst_stretch
from milterd.bayes.scale import MAX_POINTS, STARTERS_THRESHOLD, TAG_AT, Scale
from milterd.bayes.textbook import Textbook
from milterd.bayes.tokens import Tokens, without_headers
from milterd.bayes.weighted import MARGIN, Weighted
from milterd.mail.message import Message

Classifier = Weighted | Textbook

_LEAST_RESEMBLANCE = STARTERS_THRESHOLD * MARGIN  # With no samples, the resemblance is the starter's own evidence.
# Good mail, too, has parts that favour spam, so leaving out its headers or one end of its text costs this in log-odds.
_CUT_COST, _DOUBTFUL_CUT_COST = 3.0, 1.0
_CLEARLY_GOOD = -1.0  # In log-odds. Headers and a subject with less evidence than this are not those of padded spam.
_PADDED_DECADES = 0.5  # Good mail may quote spam, so a part of a message earns at most 7.5 points.
# The search for padding costs as much as tokenizing. Only mail with so many strong tokens for spam is searched.
_PADDED_STRONG_TOKENS, _PADDED_STRONG_SHARE = 20, 0.1


class Verdict(NamedTuple):
    score: float
    probability: float
    log_odds: float


class Weighing(Struct):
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
            return replace(doubtful, has_doubtful=True)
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
        sums = self.classifier.ratios.sums(tokens)
        whole = self._weigh_whole(self.classifier, message, tokens, sums.total)
        least = max(_PADDED_STRONG_TOKENS, _PADDED_STRONG_SHARE * sums.divisors[1])
        if whole.limited < self.scale.threshold and sums.strong_for_spam >= least:
            return self._weigh_part(self.classifier, whole, tokens) or whole
        return whole

    def _weigh_whole(
        self, classifier: Weighted, message: Message, tokens: Tokens, evidence: float, cost: float = 0
    ) -> Weighing:
        """Keep no more of the evidence for spam than the message's resemblance to spam bears out."""
        prior, signs = classifier.prior_log_odds, classifier.sign_log_odds(message)
        log_odds = prior + evidence + signs - cost
        if log_odds <= prior or not classifier.resemblance:
            return Weighing(message, log_odds, log_odds)
        resemblance = classifier.resemblance.sums(tokens).total + signs - cost
        limit = self.scale.threshold + resemblance - _LEAST_RESEMBLANCE
        return Weighing(message, log_odds, min(log_odds, max(limit, prior)))

    def _weigh_part(self, classifier: Weighted, whole: Weighing, tokens: Tokens) -> Weighing | None:
        """Leave out the ends of the text if the rest of the message is suspect, and otherwise leave out the headers."""
        body = without_headers(tokens, classifier.bits)
        if _is_suspect_without_text(classifier, whole.counted, tokens[: len(tokens) - len(body)]):
            text, cuts = worst_stretch(classifier, whole.counted.text, _CUT_COST)
            part = replace(whole.counted, text=text)
            tokens = classifier.tokenize(part)
        else:
            part, tokens, cuts = replace(whole.counted, fields=""), body, 1
        own = self._weigh_whole(classifier, part, tokens, classifier.ratios.sums(tokens).total, _CUT_COST * cuts)
        if own.limited < self.scale.threshold:
            return None
        limited = min(own.limited, self.scale.threshold + _PADDED_DECADES * self.scale.decade)
        log_odds = max(limited, whole.log_odds)
        return Weighing(part, log_odds, limited, padding=log_odds - own.log_odds - _CUT_COST * cuts)


def _is_suspect_without_text(classifier: Weighted, message: Message, header_tokens: Tokens) -> bool:
    """Padded spam still has the headers, subject and links of spam. Good mail with a spam-like footer does not."""
    if classifier.ratios.sums(header_tokens).total < _CLEARLY_GOOD:  # This spares most good mail the next step.
        return False
    tokens = classifier.tokenize(replace(message, text=""))
    return all(
        table.sums(tokens).total > _CLEARLY_GOOD for table in (classifier.ratios, classifier.resemblance) if table
    )
