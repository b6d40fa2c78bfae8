"""Put the model's evidence into words for someone who does not know how the filter works."""

from collections.abc import Sequence
from typing import NamedTuple

from milterd.bayes.explain import Evidence
from milterd.mail.signs import SIGNS

_MAX_SPAM_WORDS, _MAX_HAM_WORDS, _MAX_SIGNS = 8, 4, 4
_WEAKEST_SHARE = 0.15  # Of the strongest contribution.
_DAMAGED = "It is not put together as mail should be"
_FACTS = {
    "link": "It links to {}",
    "file": "It has an attachment named {}",
    "attached": "It has an attachment of the type {}",
    "signed": "It carries a signature in the name of {}",
}
_HEADERS = {
    "from": "The sender's name or address is like those of spam",
    "reply-to": "Its address for replies is like those of spam",
    **dict.fromkeys(("x-priority", "x-msmail-priority", "importance"), "Its priority is marked as spam's often is"),
}
_PROGRAM = "It was made by a mail program like those that send spam"


class Clues(NamedTuple):
    spam_words: list[str]
    signs: list[str]
    """Whole sentences, for whatever else speaks for spam."""
    ham_words: list[str]


def _sign(item: Evidence) -> str:
    if item.where == "sign":
        return SIGNS.get(f"sign:{item.text}", _DAMAGED)
    if item.where in _FACTS:
        return _FACTS[item.where].format(item.text)
    return _HEADERS.get(item.where, _PROGRAM)


def clues(evidence: Sequence[Evidence]) -> Clues:
    """The evidence has its strongest items first."""
    floor = _WEAKEST_SHARE * abs(evidence[0].contribution) if evidence else 0
    spam_words, signs, ham_words = dict[str, None](), dict[str, None](), dict[str, None]()
    for item in evidence:
        if abs(item.contribution) < floor:
            break
        if item.where not in ("subject", "text"):
            if item.contribution > 0:
                signs[_sign(item)] = None
        elif not (item.text.startswith("(") or item.text in spam_words or item.text in ham_words):
            (spam_words if item.contribution > 0 else ham_words)[item.text] = None
    return Clues(list(spam_words)[:_MAX_SPAM_WORDS], list(signs)[:_MAX_SIGNS], list(ham_words)[:_MAX_HAM_WORDS])
