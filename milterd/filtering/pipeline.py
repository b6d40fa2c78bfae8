"""What a worker offers to the milter and the spamd socket: scanning, holding and learning, none of which can hang."""

import logging
import socket
from collections.abc import Callable, Sequence

from milterd.bayes.scale import MAX_POINTS
from milterd.config import Config
from milterd.decisions.records import Record
from milterd.filtering.counters import Counters
from milterd.filtering.model_source import ModelSource
from milterd.filtering.policy import Decision, Policy, Scan, other_filter_says_spam
from milterd.filtering.recorder import Recorder
from milterd.learning.reports import Report, Reporter, Sample, leave_report
from milterd.mail.headers import Header, bare, first_values
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline
from milterd.storage.layout import Store
from milterd.system.threads import ThreadPool

log = logging.getLogger(__name__)

MAX_RECORDED_RECIPIENTS = 1000
_DISK_THREADS = 4


class Service:
    def __init__(self, config: Config, counters: Counters, model_store: Store) -> None:
        self.store = Store(config.store)
        self.counters = counters
        self.host = socket.gethostname()
        self.models = ModelSource(model_store, counters)
        self.models.follow()
        self.scanning = ThreadPool("scan")
        self.disk = ThreadPool("disk", _DISK_THREADS)
        self.recorder = Recorder(self.store, counters)
        self.in_flight: set[object] = set()
        """The messages and requests under way, which a stopping worker waits for."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config, self.policy = config, Policy(config.policy)

    def scan(self, outline: Callable[[], Outline], gtube_only: bool = False) -> Scan:
        """Score the message that `outline` splits, within the deadline. A fault of ours is in the result."""
        try:
            return self.scanning.call(self.config.milter.scan_seconds, self._scan, outline, gtube_only)
        except TimeoutError:
            return Scan(fault="the scan passed its deadline")
        except Exception as error:
            log.exception("a scan failed")
            return Scan(fault=f"the scan failed with {type(error).__name__}")

    def _scan(self, outline: Callable[[], Outline], gtube_only: bool) -> Scan:
        message, generation = read_outline(outline()), self.models.generation
        if message.gtube:
            return Scan(MAX_POINTS, 1.0, generation.manifest.id if generation else "none", gtube=True)
        if gtube_only or generation is None or not generation.manifest.ready:
            return Scan(fault=self.models.fault, samples=self.models.samples)
        verdict = generation.model.judge(message)
        return Scan(verdict.score, verdict.probability, generation.manifest.id, generation.model.scale.can_enforce)

    def learn(self, outline: Callable[[], Outline], spam: bool | None, reporter: Reporter) -> None:
        """Return once the label is on disk. Raises MilterdError if it cannot be learned, or OSError."""
        seconds = self.config.milter.scan_seconds
        sample = self.scanning.call(seconds, lambda: Sample.of(outline()))
        self.disk.call(seconds, leave_report, self.store, Report(sample, spam, reporter))

    def record(
        self,
        reference: str,
        decision: Decision,
        scan: Scan,
        headers: Sequence[Header],
        seconds: float,
        queue_id: str,
        client: str = "",
        sender: str = "",
        recipients: Sequence[str] = (),
    ) -> None:
        fields = first_values(headers)
        compared = self.config.policy.shadow and scan.score is not None
        self.recorder.add(
            Record(
                reference,
                self.host,
                queue_id,
                client,
                sender,
                list(recipients[:MAX_RECORDED_RECIPIENTS]),
                bare(fields.get("from", b"")),
                bare(fields.get("message-id", b"")),
                *decision,
                scan.score,
                scan.model,
                seconds,
                other_filter_says_spam(headers) if compared else None,
            )
        )
