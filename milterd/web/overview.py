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
_POINTS: dict[float, str] = {**{points: str(points) for points in range(25)}, 25: "25+"}
_GENERATIONS_SHOWN = 10
_CORRECTIONS = {False: "as ham", True: "as spam"}


def _steps(days: int) -> dict[float, str]:
    """Give the start and the name of each of the last 24 hours, or of so many days. The last has only begun."""
    if days == 1:
        hour = datetime.now().replace(minute=0, second=0, microsecond=0).timestamp()
        starts = [hour - 3600 * back for back in range(23, -1, -1)]
    else:
        midnight = datetime.combine(date.today(), datetime.min.time())
        starts = [(midnight - timedelta(back)).timestamp() for back in range(days - 1, -1, -1)]
    return {start: time.strftime("%H:%M" if days == 1 else "%b %-d", time.localtime(start)) for start in starts}


def _chart(steps: dict[float, str], events: Iterable[tuple[float, str, int]], series: list[str], **how: bool) -> Chart:
    """Each step has its lowest value and its name. Each event is a value within the steps, a series, and a count."""
    starts, columns = list(steps), [(name, Counter[str]()) for name in steps.values()]
    for value, name, count in events:
        columns[bisect(starts, value) - 1][1][name] += count
    return bar_chart(columns, series, **how)


@views.get("/overview")
def overview() -> str:
    days = next((days for days in SPANS if days == request.args.get("days", type=int)), 30)
    period, scope = _steps(days), g.reviewer.scope
    since = min(period)
    with g.site.database.reading() as connection:
        steps = {start: counts(connection, start, end, scope) for start, end in pairwise([*period, math.inf])}
        said = list(words(connection, since, scope))
    kinds = sum(steps.values(), Counter[Kind]())
    volumes = ((start, ACTIONS[kind.action], count) for start, step in steps.items() for kind, count in step.items())
    scores = ((kind.points, ACTIONS[kind.action], count) for kind, count in kinds.items() if kind.points >= 0)
    mistakes = ((word.time, _CORRECTIONS[word.spam], 1) for word in said if word.is_mistake)
    return render_template(
        "overview.html",
        days=days,
        spans=SPANS,
        status=site_status(g.site, probe=True),
        totals=queries.totals(g.site, g.reviewer, since),
        report=summarise(since, scope, kinds, said),
        volumes=_chart(period, volumes, list(ACTIONS.values())),
        scores=_chart(_POINTS, scores, [ACTIONS[name] for name in ("pass", *SPAM)], logarithmic=True),
        corrections=_chart(period, mistakes, list(_CORRECTIONS.values())),
        generations=list_manifests(g.site.store)[::-1][:_GENERATIONS_SHOWN],
    )
