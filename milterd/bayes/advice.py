"""What a site's samples lack, and which mail to add. It needs no numpy, so `status` starts quickly."""

from typing import NamedTuple

from milterd.bayes.scale import MIN_SAMPLES, Estimate

_MOST_HAM_PER_SPAM, _MOST_SPAM_PER_HAM = 10, 5


class Advice(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def sample_advice(spam: int, ham: int, estimate: Estimate | None = None) -> list[Advice]:
    """Advise on a model's samples, given their numbers. None of it is a fault."""
    if min(spam, ham) < MIN_SAMPLES:
        return []
    advice = []
    if ham >= _MOST_HAM_PER_SPAM * spam:
        advice.append(
            Advice(
                f"the classes are far out of balance, with {ham // spam} ham for each spam, so much spam may be missed",
                "add spam with `milterd train --spam PATH`",
            )
        )
    if spam >= _MOST_SPAM_PER_HAM * ham:
        advice.append(
            Advice(
                f"the classes are far out of balance, with {spam // ham} spam for each ham, "
                "so the model knows too little of good mail",
                "add good mail of several users with `milterd train --ham PATH`",
            )
        )
    return advice
