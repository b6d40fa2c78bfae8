"""What an animation leaves an element looking like. Good mail fades in, and a sender can fade good text out."""

import re

from milterd.mail.budget import Budget
from milterd.mail.html.cascade import ALWAYS, PERHAPS, Declaration, under_condition, winners

Frames = dict[str, list[tuple[str, int, tuple[Declaration, ...]]]]
"""For each animation's name, its frames: their place in it, when they apply, and their declarations."""

_MAX_SECONDS = 5
_TIME = re.compile(r"([0-9]*\.?[0-9]+)(m?)s")
_EASING = re.compile(r"(?:cubic-bezier|steps)\([^()]*\)")
_PLAIN_WORDS = {"linear", "ease", "ease-in", "ease-out", "ease-in-out", "normal", "running", "1", "backwards"}
_LASTING = {"forwards", "both"}


def animated(declared: list[Declaration], frames: Frames, budget: Budget) -> list[Declaration]:
    """Return the declarations that an element's animations add to those that it has."""
    settings = winners([found for found in declared if found.name.startswith("animation")])
    if not settings:
        return []
    budget.spend(sum(len(str(value)) for values in settings.values() for value in values) // 2)
    written = " ".join(str(value) for values in settings.values() for value in values)
    words = _EASING.sub(" ", written).replace(",", " , ").replace('"', " ").split()
    is_unknown = "var(" in written.lower() or any(
        not isinstance(v, str) for values in settings.values() for v in values
    )
    names = [name for name in (frames if is_unknown else dict.fromkeys(words)) if name in frames]
    played = [frame for name in names for frame in frames[name]]
    budget.spend(len(names) + sum(1 + len(frame[2]) for frame in played))

    times = [_TIME.fullmatch(word) for word in words]
    seconds = sum(float(time[1]) / (1000 if time[2] else 1) for time in times if time)
    others = {word for word, time in zip(words, times, strict=True) if not time} - {*names, *_PLAIN_WORDS}
    last = [frame for frame in played if frame[0].lower() in ("to", "100%")]
    # Where two settings compete, or a name has two definitions, we cannot tell which holds.
    is_single = len(names) == 1 and len(last) <= 1 and not ("animation" in settings and "animation-name" in settings)
    if is_single and not is_unknown and seconds <= _MAX_SECONDS and all(frame[1] == ALWAYS for frame in played):
        if not others:
            return []
        if others <= _LASTING and last:
            return list(last[0][2])
    return [found for frame in played for found in under_condition(frame[2], min(frame[1], PERHAPS))]
