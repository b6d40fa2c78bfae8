"""What a site's samples lack, and which mail to add. It needs no numpy, so `status` starts quickly."""

from typing import NamedTuple

from milterd.bayes.scale import MIN_SAMPLES

_MOST_HAM_PER_SPAM, _MOST_SPAM_PER_HAM = 10, 5
_LOPSIDED = "the classes are far out of balance, with"


class Advice(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def sample_advice(spam: int, ham: int) -> list[Advice]:
    """Advise on a model's samples, given their numbers. None of it is a fault."""
    if ham >= _MOST_HAM_PER_SPAM * spam and spam >= MIN_SAMPLES:
        cause = f"{_LOPSIDED} {ham // spam} ham for each spam, so much spam may be missed"
        return [Advice(cause, "add spam with `milterd train --spam PATH`")]
    if spam >= _MOST_SPAM_PER_HAM * ham and ham >= MIN_SAMPLES:
        cause = f"{_LOPSIDED} {spam // ham} spam for each ham, so the model knows too little of good mail"
        return [Advice(cause, "add good mail of several users with `milterd train --ham PATH`")]
    return []
