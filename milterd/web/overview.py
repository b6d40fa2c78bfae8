"""The overview: volumes, scores, corrections and model generations."""

import math
import time
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from itertools import pairwise

from flask import Blueprint, g, render_template, request

from milterd.decisions.counts import SPAM, Kind, counts
from milterd.decisions.report import ACTIONS, summarise, words
from milterd.models.manifests import list_manifests
from milterd.quarantine import queries
from milterd.status import site_status
from milterd.web.charts import Chart, bar_chart

views = Blueprint("overview", __name__)

SPANS = {1: "24 hours", 7: "7 days", 30: "30 days"}
_TOP_POINTS = 25
_GENERATIONS_SHOWN = 10
_CORRECTIONS = {False: "as ham", True: "as spam"}


class _Period:
    """The last 24 hours, or the last so many days, by the local clock. The last of them has only begun."""

    def __init__(self, days: int) -> None:
        self._is_hourly = days == 1
        if self._is_hourly:
            hour = datetime.now().replace(minute=0, second=0, microsecond=0).timestamp()
            self.starts = [hour - 3600 * back for back in range(23, -1, -1)]
        else:
            midnight = datetime.combine(date.today(), datetime.min.time())
            self.starts = [(midnight - timedelta(back)).timestamp() for back in range(days - 1, -1, -1)]

    def chart(self, events: Iterable[tuple[float, str, int]], series: list[str]) -> Chart:
        """Each event is a time within the period, a series, and a count."""
        columns = [Counter[str]() for _ in self.starts]
        for moment, name, count in events:
            columns[bisect(self.starts, moment) - 1][name] += count
        form = "%H:%M" if self._is_hourly else "%b %-d"
        names = (time.strftime(form, time.localtime(start)) for start in self.starts)
        return bar_chart(list(zip(names, columns, strict=True)), series)


def _score_chart(kinds: Counter[Kind]) -> Chart:
    columns = [Counter[str]() for _ in range(_TOP_POINTS + 1)]
    for kind, messages in kinds.items():
        if kind.points >= 0:
            columns[min(kind.points, _TOP_POINTS)][ACTIONS[kind.action]] += messages
    names, series = [*map(str, range(_TOP_POINTS)), f"{_TOP_POINTS}+"], [ACTIONS[name] for name in ("pass", *SPAM)]
    return bar_chart(list(zip(names, columns, strict=True)), series, logarithmic=True)


@views.get("/overview")
def overview() -> str:
    days = next((days for days in SPANS if days == request.args.get("days", type=int)), 30)
    period, scope = _Period(days), g.reviewer.scope
    since = period.starts[0]
    with g.site.database.reading() as connection:
        steps = {start: counts(connection, start, end, scope) for start, end in pairwise([*period.starts, math.inf])}
        said = list(words(connection, since, scope))
    kinds = sum(steps.values(), Counter[Kind]())
    volumes = ((start, ACTIONS[kind.action], count) for start, step in steps.items() for kind, count in step.items())
    mistakes = ((word.time, _CORRECTIONS[word.spam], 1) for word in said if word.is_mistake)
    return render_template(
        "overview.html",
        days=days,
        spans=SPANS,
        status=site_status(g.site, probe=True),
        totals=queries.totals(g.site, g.reviewer, since),
        report=summarise(since, scope, kinds, said),
        volumes=period.chart(volumes, list(ACTIONS.values())),
        scores=_score_chart(kinds),
        corrections=period.chart(mistakes, list(_CORRECTIONS.values())),
        generations=list_manifests(g.site.store)[::-1][:_GENERATIONS_SHOWN],
    )
