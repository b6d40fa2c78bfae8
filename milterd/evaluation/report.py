"""An evaluation as one HTML page that loads nothing and runs nothing. Its plots show no text from mail."""

import math
import time

import jinja2
import numpy as np

from milterd.bayes.metrics import trade_off
from milterd.bayes.scale import POINTS_PER_DECADE, TAG_AT, Scale
from milterd.evaluation import tables
from milterd.evaluation.chart import INK, Axis, Panel, count_axis, figure, linear_axis, share_axis
from milterd.evaluation.measure import Evaluation
from milterd.text import local_time, printable

_AUC_RESOLUTION = 1_000_000  # A smaller share of pairs out of order is drawn at 0.
# These colours can be told apart with any kind of colour blindness.
_CLASS_COLOURS = {"ham": "#2a78c2", "spam": "#dd6b20"}
_KIND_COLOURS = {"weighted": "#0b7a66", "textbook": "#9a86b8"}


def _trade_off(evaluation: Evaluation) -> str:
    test = evaluation.test
    panel = Panel("", share_axis("Ham flagged", test.ham), share_axis("Spam missed", test.spam), 1, 400)
    for kind, scored in evaluation.scored.items():
        flagged, missed = trade_off(*scored.by_class(scored.levels))
        panel.line(flagged[:-1], missed[:-1], _KIND_COLOURS[kind])  # No level flags all mail.
        in_use = scored.threshold(evaluation.tag_at)
        panel.dots([in_use.ham_rejected.value], [1 - in_use.spam_rejected.value], _KIND_COLOURS[kind], size=13)
    return figure([panel], {kind: _KIND_COLOURS[kind] for kind in evaluation.scored})


def _histograms(evaluation: Evaluation) -> str:
    top = max(2 * evaluation.tag_at, *(scored.points.max() + 2 for scored in evaluation.scored.values()))
    edges = np.arange(0, top, 0.5 if top < 30 else 1)
    up = count_axis("Messages", max(evaluation.test.ham, evaluation.test.spam))
    panels = []
    for kind, scored in evaluation.scored.items():
        panel = Panel(kind, linear_axis("Points", 0, top), up, len(evaluation.scored), 310)
        for label, colour in _CLASS_COLOURS.items():
            panel.bars(edges, np.histogram(scored.points[scored.is_spam == (label == "spam")], edges)[0], colour)
        panel.line([evaluation.tag_at] * 2, [up.low, up.high], INK, 1.2, dashed=True)
        panels.append(panel)
    return figure(panels, _CLASS_COLOURS)


def _log_odds_at(scale: Scale, points: float) -> float:
    decades = (points - TAG_AT) / POINTS_PER_DECADE if points >= TAG_AT else math.log(points / TAG_AT)
    return scale.threshold + decades * scale.decade


def _joints(evaluation: Evaluation) -> str:
    panels = []
    for kind, scored in evaluation.scored.items():
        ham, spam = scored.joint_log_ham, scored.joint_log_ham + scored.log_odds
        ends = np.array([ham.min(), ham.max()])
        boundary = ends + (_log_odds_at(scored.scale, evaluation.tag_at) if kind == "weighted" else 0)
        up = linear_axis("Joint log-probability with spam", min(spam.min(), *boundary), max(spam.max(), *boundary))
        panel = Panel(kind, linear_axis("Joint log-probability with ham", *ends), up, len(evaluation.scored), 480)
        for label, colour in _CLASS_COLOURS.items():
            members = scored.is_spam == (label == "spam")
            panel.dots(ham[members], spam[members], colour, size=3.5, opacity=0.6)
        panel.dots(ham[scored.is_wrong], spam[scored.is_wrong], INK, size=3.5)
        panel.line(ends, boundary, INK, 1.2, dashed=True)
        panels.append(panel)
    return figure(panels, _CLASS_COLOURS | {"wrong": INK})


def _learning_curve(evaluation: Evaluation) -> str:
    test, sizes = evaluation.test, [point["samples"] for point in evaluation.models["weighted"].learning_curve]
    across = Axis("Training samples", 0.8 * sizes[0], 1.25 * sizes[-1], {size: f"{size:,}" for size in sizes}, math.log)
    totals = {"1 - AUC": min(test.spam * test.ham, _AUC_RESOLUTION), "Ham flagged": test.ham, "Spam missed": test.spam}
    panels = [Panel(title, across, share_axis("", total), len(totals), 320) for title, total in totals.items()]
    for kind, result in evaluation.models.items():
        rows = [(at["auc_error"], at["ham_flagged"].value, at["spam_missed"].value) for at in result.learning_curve]
        for panel, values in zip(panels, zip(*rows, strict=True), strict=True):
            panel.line(sizes, values, _KIND_COLOURS[kind])
            panel.dots(sizes, values, _KIND_COLOURS[kind], size=8)
    return figure(panels, {kind: _KIND_COLOURS[kind] for kind in evaluation.models})


def render_report(evaluation: Evaluation) -> str:
    plots = {
        "trade_off": _trade_off(evaluation),
        "histograms": _histograms(evaluation),
        "joints": _joints(evaluation),
        "learning_curve": _learning_curve(evaluation),
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("milterd.evaluation", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(printable=printable, percent=tables.percent, bounds=tables.bounds, tally=tables.tally)
    template = environment.get_template("report.html")
    return template.render(evaluation=evaluation, tables=tables, plots=plots, made=local_time(time.time()))
