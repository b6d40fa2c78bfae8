"""How long a mail server waits for milterd."""

from collections.abc import Iterator, Mapping, Set

from milterd.config import Config
from milterd.doctor.findings import Finding, warning
from milterd.durations import parse_seconds

_MAX_WAIT_SECONDS = 60


def timeout_problems(config: Config, timeouts: Mapping[str, str], for_verdict: Set[str], fix: str) -> Iterator[Finding]:
    """`timeouts` are by name, as the mail server's settings write them. `for_verdict` names the waits for a verdict."""
    for name, text in timeouts.items():
        wait = parse_seconds(text) or 0
        if wait > _MAX_WAIT_SECONDS:
            yield warning("timeouts", f"{name} is {wait} s: a frozen milterd delays mail that long", fix)
        elif name in for_verdict and wait <= config.milter.scan_seconds:
            yield warning("timeouts", f"{name} is {wait} s, no longer than milter.scan_seconds", fix)
