"""The overview: volumes, scores, corrections and model generations."""

import time
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from flask import Blueprint, g, render_template, request

from milterd.decisions import history
from milterd.decisions.history import HourlyCount
from milterd.learning import samples
from milterd.models.manifests import list_manifests
from milterd.quarantine import index
from milterd.status import site_status
from milterd.web.charts import Chart, bar_chart

views = Blueprint("overview", __name__)

SPANS = {1: "24 hours", 7: "7 days", 30: "30 days"}
_TOP_POINTS = 25
_GENERATIONS_SHOWN = 10
_VERDICTS = {"pass": "passed", "tag": "tagged", "hold": "held", "reject": "rejected"}
_UNJUDGED = "not judged"
_CORRECTIONS = {False: "as ham", True: "as spam"}


class _Period:
    """The last 24 whole or begun hours, or the last so many local days."""

    def __init__(self, days: int) -> None:
        self._is_hourly = days == 1
        if self._is_hourly:
            self._starts = [(time.time() // 3600 - back) * 3600 for back in range(23, -1, -1)]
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


def _score_chart(counts: list[HourlyCount]) -> Chart:
    columns = [Counter[str]() for _ in range(_TOP_POINTS + 1)]
    for count in counts:
        if count.points >= 0 and count.action in _VERDICTS:
            columns[min(count.points, _TOP_POINTS)][_VERDICTS[count.action]] += count.messages
    names = [*map(str, range(_TOP_POINTS)), f"{_TOP_POINTS}+"]
    return bar_chart(list(zip(names, columns, strict=True)), list(_VERDICTS.values()), logarithmic=True)


@views.get("/overview")
def overview() -> str:
    days = next((days for days in SPANS if days == request.args.get("days", type=int)), 30)
    period, status = _Period(days), site_status(g.site)
    with g.site.database.reading() as connection:
        counts = [count for count in history.hourly_counts(connection) if count.hour * 3600 >= period.start]
        corrections = [
            (moment, _CORRECTIONS[spam], 1) for moment, spam in samples.corrections(connection, period.start)
        ]
        fates = index.fates(connection, period.start)
        held, held_bytes = index.usage(connection)
    volumes = ((count.hour * 3600, _VERDICTS.get(count.action, _UNJUDGED), count.messages) for count in counts)
    return render_template(
        "overview.html",
        days=days,
        spans=SPANS,
        status=status,
        held=held,
        held_bytes=held_bytes,
        fates=fates,
        volumes=period.chart(volumes, [*_VERDICTS.values(), _UNJUDGED]),
        scores=_score_chart(counts),
        corrections=period.chart(corrections, list(_CORRECTIONS.values())),
        generations=list_manifests(g.site.store)[::-1][:_GENERATIONS_SHOWN],
    )
