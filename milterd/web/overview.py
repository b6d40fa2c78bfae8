"""The overview: volumes, scores, corrections and model generations."""

import time
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from flask import Blueprint, g, render_template, request

from milterd.decisions import counts as decision_counts
from milterd.decisions.counts import Count
from milterd.models.manifests import list_manifests
from milterd.quarantine import queries
from milterd.samples import samples
from milterd.status import site_status
from milterd.web.charts import Chart, bar_chart

views = Blueprint("overview", __name__)

SPANS = {1: "24 hours", 7: "7 days", 30: "30 days"}
_TOP_POINTS = 25
_GENERATIONS_SHOWN = 10
_IN_SHADOW = "spam in shadow mode"
_FAILED = "scan failed"
_JUDGED = {"pass": "passed", "tag": "tagged", "hold": "held", "reject": "rejected", "shadow": _IN_SHADOW}
_SERIES = _JUDGED | {"skip": "outgoing or internal", "not-ready": "no model yet", "unscanned": _FAILED}
_CORRECTIONS = {False: "as ham", True: "as spam"}


class _Period:
    """The last 24 hours, or the last so many days, by the local clock. The last of them has only begun."""

    def __init__(self, days: int) -> None:
        self._is_hourly = days == 1
        if self._is_hourly:
            hour = datetime.now().replace(minute=0, second=0, microsecond=0).timestamp()
            self._starts = [hour - 3600 * back for back in range(23, -1, -1)]
        else:
            midnight = datetime.combine(date.today(), datetime.min.time())
            self._starts = [(midnight - timedelta(back)).timestamp() for back in range(days - 1, -1, -1)]
        self.start = self._starts[0]

    def chart(self, events: Iterable[tuple[float, str, int]], series: list[str]) -> Chart:
        """Each event is a time within the period, a series, and a count."""
        columns = [Counter[str]() for _ in self._starts]
        for moment, name, count in events:
            columns[bisect(self._starts, moment) - 1][name] += count
        form = "%H:%M" if self._is_hourly else "%b %-d"
        names = (time.strftime(form, time.localtime(start)) for start in self._starts)
        return bar_chart(list(zip(names, columns, strict=True)), series)


def _series(count: Count) -> str:
    """In shadow mode spam is recorded as tagged, though nothing is done to it."""
    return _IN_SHADOW if count.is_shadow and count.action == "tag" else _SERIES[count.action]


def _score_chart(counts: list[Count]) -> Chart:
    columns = [Counter[str]() for _ in range(_TOP_POINTS + 1)]
    for count in counts:
        if count.points >= 0 and count.action in _JUDGED:
            columns[min(count.points, _TOP_POINTS)][_series(count)] += count.messages
    names = [*map(str, range(_TOP_POINTS)), f"{_TOP_POINTS}+"]
    return bar_chart(list(zip(names, columns, strict=True)), list(_JUDGED.values()), logarithmic=True)


@views.get("/overview")
def overview() -> str:
    days = next((days for days in SPANS if days == request.args.get("days", type=int)), 30)
    period, scope = _Period(days), g.reviewer.scope
    with g.site.database.reading() as connection:
        counts = decision_counts.counts(connection, period.start, scope)
        # A limited login's own labels are filed under its name.
        labels = samples.corrections(connection, period.start, scope)
    volumes = period.chart(((count.start, _series(count), count.messages) for count in counts), list(_SERIES.values()))
    judged = sum(volumes.totals[name] for name in _JUDGED.values())
    return render_template(
        "overview.html",
        days=days,
        spans=SPANS,
        status=site_status(g.site, probe=True),
        totals=queries.totals(g.site, g.reviewer, period.start),
        judged=judged,
        spam=judged - volumes.totals[_JUDGED["pass"]],
        failed=volumes.totals[_FAILED],
        volumes=volumes,
        scores=_score_chart(counts),
        corrections=period.chart(((at, _CORRECTIONS[spam], 1) for at, spam in labels), list(_CORRECTIONS.values())),
        generations=list_manifests(g.site.store)[::-1][:_GENERATIONS_SHOWN],
    )
