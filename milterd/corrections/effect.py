"""What a correction did, and the words in which every front says so."""

from enum import StrEnum
from typing import NamedTuple

from milterd.senders.rule import Rule


class LabelEffect(StrEnum):
    LEARNED = "learned"
    MOVED = "moved"
    UNCHANGED = "unchanged"
    PERSONAL = "personal"
    OUTRANKED = "outranked"
    FORGERY = "forgery"
    FORGOTTEN = "forgotten"
    UNKNOWN = "unknown"
    IGNORED = "ignored"
    NONE = "none"
    WAITING = "waiting"


class RuleEffect(StrEnum):
    """Where a correction concerns several rules, the effect that comes first here is reported."""

    MADE = "made"
    REMOVED = "removed"
    OVERRULED = "overruled"
    UNCHANGED = "unchanged"
    CORRESPONDENT = "correspondent"
    UNPROVED = "unproved"
    REFUSED = "refused"
    NONE = "none"


_LABEL_WORDS = {
    LabelEffect.LEARNED: "learned as {}",
    LabelEffect.MOVED: "moved to {}",
    LabelEffect.UNCHANGED: "already known as {}",
    LabelEffect.PERSONAL: "noted as {}, which the model learns once a second user or the admin agrees",
    LabelEffect.OUTRANKED: "not changed: the label in force is somebody else's",
    LabelEffect.FORGERY: "not learned: it was flagged as a forgery, so its text may be a genuine sender's",
    LabelEffect.FORGOTTEN: "forgotten",
    LabelEffect.UNKNOWN: "not a sample, so there is nothing to forget",
    LabelEffect.IGNORED: "not learned: a copy was added to a folder, but not by moving it",
    LabelEffect.NONE: "not learned",
    LabelEffect.WAITING: "kept on this host until the database is back",
}
_RULE_WORDS = {
    RuleEffect.MADE: "{}",
    RuleEffect.REMOVED: "this rule is removed: {}",
    RuleEffect.OVERRULED: "no rule is made, since this one stands: {}",
    RuleEffect.UNCHANGED: "as before, {}",
    RuleEffect.CORRESPONDENT: "the sender is not blocked, since the user has written to it",
    RuleEffect.UNPROVED: "the sender is not allowed, since it is not verified and its network is not known",
    RuleEffect.REFUSED: "no rule is made, since none can name this sender or there are too many",
    RuleEffect.NONE: "",
}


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
        phrases = _LABEL_WORDS[self.label].format("spam" if spam else "ham"), _RULE_WORDS[self.rule].format(rules)
        return "; ".join(filter(None, phrases))
