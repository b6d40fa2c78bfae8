"""What a correction did, and the words in which every front says so."""

from enum import StrEnum
from typing import NamedTuple, Self

from milterd.senders.rule import Rule


class _Worded(StrEnum):
    """A member's value is its name in JSON, and its words are for people."""

    words: str

    def __new__(cls, value: str, words: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.words = value, words
        return member


class LabelEffect(_Worded):
    LEARNED = "learned", "learned as {}"
    MOVED = "moved", "moved to {}"
    UNCHANGED = "unchanged", "already known as {}"
    PERSONAL = "personal", "noted as {}, which the model learns once a second user or the admin agrees"
    OUTRANKED = "outranked", "not changed: the label in force is somebody else's"
    FORGERY = "forgery", "not learned: it was flagged as a forgery, so its text may be a genuine sender's"
    FORGOTTEN = "forgotten", "forgotten"
    UNKNOWN = "unknown", "not a sample, so there is nothing to forget"
    IGNORED = "ignored", "not learned: a copy was added to a folder, but not by moving it"
    NONE = "none", "not learned"
    WAITING = "waiting", "kept on this host until the database is back"


class RuleEffect(_Worded):
    """Where a correction concerns several rules, the effect that comes first here is reported."""

    MADE = "made", "{}"
    REMOVED = "removed", "this rule is removed: {}"
    OVERRULED = "overruled", "no rule is made, since this one stands: {}"
    UNCHANGED = "unchanged", "as before, {}"
    CORRESPONDENT = "correspondent", "the sender is not blocked, since the user has written to it"
    UNPROVED = "unproved", "the sender is not allowed, since it is not verified and its network is not known"
    REFUSED = "refused", "no rule is made, since none can name this sender or there are too many"
    NONE = "none", ""


class Effect(NamedTuple):
    label: LabelEffect
    rule: RuleEffect = RuleEffect.NONE
    rules: tuple[Rule, ...] = ()
    """The rules that were made, that were removed, or that stand."""

    @property
    def teaches(self) -> bool:
        """The model learns the label."""
        return self.label in (LabelEffect.LEARNED, LabelEffect.MOVED, LabelEffect.UNCHANGED)

    def told(self, spam: bool | None) -> str:
        """Say in one phrase what the label and the rule did."""
        rules = "; ".join(rule.description.rstrip(".") for rule in self.rules)
        phrases = self.label.words.format("spam" if spam else "ham"), self.rule.words.format(rules)
        return "; ".join(filter(None, phrases))
