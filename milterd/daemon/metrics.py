"""Prometheus metrics and a health check. Both answer within seconds, whatever state the database is in."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from waitress.server import create_server

from milterd.decisions.adjustments import LABELS
from milterd.errors import MilterdError
from milterd.filtering.counters import ACTIONS, EVENTS, LATENCY_BOUNDS, Counters
from milterd.milter import probe
from milterd.models.manifests import ModelError, current_manifest
from milterd.quarantine import index
from milterd.quarantine.spool import MEGABYTE, bytes_held
from milterd.samples import samples
from milterd.status import site_status
from milterd.storage.site import Site
from milterd.system.sockets import parse_socket
from milterd.system.threads import ThreadPool, TimeLimit

_PATIENCE_SECONDS = 2  # For the database, and for a worker. Prometheus waits 10.
_MAX_CONNECTIONS = 50
_IDLE_SECONDS = 30

_EVENT_HELP = {
    "reload_failures": "Models and settings that were refused; each worker counts a model.",
    "hold_failures": "Messages delivered tagged because they could not be held.",
    "worker_restarts": "Processes replaced because they died or stuck.",
    "dropped_records": "Decisions that were neither logged nor kept, for want of time.",
}


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"milterd_{name}", description, float(value))


def _traffic(totals: dict[str, float]) -> Iterator[Metric]:
    messages = CounterMetricFamily("milterd_messages", "Messages, by what was done with them.", labels=["action"])
    for action in ACTIONS:
        messages.add_metric([action], totals[action])
    yield messages
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    counts = accumulate(totals[f"bucket{number}"] for number in range(len(bounds)))
    yield HistogramMetricFamily(
        "milterd_scan_seconds",
        "Time from the end of a message to its verdict.",
        buckets=list(zip(bounds, counts, strict=True)),
        sum_value=totals["seconds"],
    )
    reasons = CounterMetricFamily(
        "milterd_sender_reasons",
        "Messages for which a named reason changed the points, or could have.",
        labels=["reason", "proof"],
    )
    for label in LABELS:
        reason, _, proof = label.partition(":")
        reasons.add_metric([reason, proof], totals[label])
    yield reasons
    for event in EVENTS:
        yield CounterMetricFamily(f"milterd_{event}", _EVENT_HELP[event], totals[event])


def _stored_metrics(site: Site) -> Iterator[Metric]:
    if (status := site_status(site)).database_error:
        return
    with site.database.reading() as connection:
        corrections, (held, held_bytes) = samples.count_taught_singly(connection), index.usage(connection)
    by_label = GaugeMetricFamily("milterd_samples", "Stored samples.", labels=["label"])
    by_label.add_metric(["spam"], status.samples.spam)
    by_label.add_metric(["ham"], status.samples.ham)
    yield by_label
    yield _gauge("corrections", "Stored samples that were taught singly.", corrections)
    yield _gauge("pending_labels", "Labels that no model has used yet.", status.pending_labels)
    yield _gauge("learning_paused", "1 if a rollback, an import or lost samples pin the model.", bool(status.pinned))
    yield _gauge("model_held_back", "1 if a rebuilt model was worse, and was not used.", bool(status.held_back))
    deferred = GaugeMetricFamily(
        "milterd_outgoing_stopped", "1 for each login that is stopped, or at its hourly limit.", labels=["login"]
    )
    for login in status.deferred_logins:
        deferred.add_metric([login], 1)
    yield deferred
    yield _gauge("quarantine_messages", "Messages held, on all hosts.", held)
    yield _gauge("quarantine_bytes", "Size of the messages held, on all hosts.", held_bytes)


class _Monitor(Collector):
    def __init__(self, counters: Counters, site: Site) -> None:
        self._counters, self._site = counters, site
        self._pool = ThreadPool("metrics")

    def _stored(self) -> list[Metric]:
        """There are none if the database is down or slow."""
        with suppress(MilterdError, OSError):
            if self._pool.busy_seconds() < _PATIENCE_SECONDS:
                return self._pool.call(TimeLimit(_PATIENCE_SECONDS), list, _stored_metrics(self._site))
        return []

    def _worker_answers(self) -> bool:
        with suppress(OSError):
            probe.connect(parse_socket(self._site.config.milter.socket), _PATIENCE_SECONDS).close()
            return True
        return False

    def collect(self) -> Iterator[Metric]:
        totals, stored = self._counters.totals(), self._stored()
        yield from _traffic(totals)
        yield _gauge("answering", "1 if a worker answers on the milter socket.", self._worker_answers())
        yield _gauge("ready", "1 if a worker has a model.", totals["ready"] > 0)
        with suppress(ModelError):
            if manifest := current_manifest(self._site.store):
                age = time.time() - manifest.created
                yield _gauge("model_age_seconds", "Time since the current model was built.", age)
        limit = self._site.config.quarantine.max_total_mb * MEGABYTE
        yield _gauge("quarantine_limit_bytes", "The size at which holding falls back to tagging.", limit)
        with suppress(MilterdError, OSError):
            description = "Size of the messages held on this host's disk, which the limit applies to."
            yield _gauge("quarantine_host_bytes", description, bytes_held(self._site.store))
        yield _gauge("database_up", "1 if the database answers.", bool(stored))
        yield from stored

    def health(self) -> dict[str, bool]:
        """Healthy means that mail is being filtered, which takes no database."""
        checks = {"answering": self._worker_answers(), "ready": self._counters.totals()["ready"] > 0}
        return {"healthy": all(checks.values()), **checks, "database": bool(self._stored())}

    def answer(self, request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        status, kind, body = "404 Not Found", "text/plain", b"Ask for /metrics or /health.\n"
        if request["PATH_INFO"] == "/metrics":
            status, kind, body = "200 OK", "text/plain; version=0.0.4; charset=utf-8", generate_latest(self)
        elif request["PATH_INFO"] == "/health":
            status = "200 OK" if (health := self.health())["healthy"] else "503 Service Unavailable"
            kind, body = "application/json", json.dumps(health).encode() + b"\n"
        start_response(status, [("Content-Type", kind)])
        return [body]


def serve_metrics(listening_socket: socket.socket, counters: Counters, site: Site) -> None:
    """Answer /metrics and /health for ever."""
    create_server(
        _Monitor(counters, site).answer,
        sockets=[listening_socket],
        connection_limit=_MAX_CONNECTIONS,
        channel_timeout=_IDLE_SECONDS,
        max_request_body_size=1024,
        ident="milterd",
    ).run()
