"""The whole way of a message, from its envelope to its edits, without a socket."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from msgspec.structs import replace

from milterd.config import Config, MilterConfig, PolicyConfig, QuarantineConfig, RecipientConfig
from milterd.decisions import history
from milterd.filtering import pipeline as pipeline_module
from milterd.filtering.counters import Counters
from milterd.filtering.pipeline import Pipeline
from milterd.filtering.policy import NO_OBSTACLES
from milterd.mail import pdf
from milterd.mail.envelope import Envelope
from milterd.mail.headers import header_text, split_headers
from milterd.mail.message import GTUBE
from milterd.mail.outline import Splitter
from milterd.quarantine.spool import parse_held
from milterd.storage.site import Site
from milterd.system.threads import TimeLimit
from tests.rigs import hostile
from tests.rigs.mail import SPAM

ANN_HOLDS = PolicyConfig(recipients={"ann@example.test": RecipientConfig(quarantine_at=5)})
TO_BOTH = Envelope(
    queue_id="Q1",
    client_address="192.0.2.1",
    sender="a@example.net",
    recipients={"ann@example.test": ["NOTIFY=NEVER"], "bob@example.test": []},
)


class Bytes:
    """A received message that is all in memory."""

    obstacles = NO_OBSTACLES

    def __init__(self, raw, seconds=60):
        self._raw, self.time_limit = raw, TimeLimit(seconds)
        self.headers = split_headers(raw)[0]

    def split(self):
        return Splitter(self.headers).finish(*self.body())

    def for_holding(self, held_for):
        return iter([self._raw]), len(self._raw)

    def body(self):
        return [self._raw[split_headers(self._raw)[1] :]]


@contextmanager
def running(store, policy):
    config = Config(str(store), None, MilterConfig(), policy, quarantine=QuarantineConfig(smtp="127.0.0.1:1"))
    pipeline = Pipeline(config, Counters())
    yield pipeline
    pipeline.recorder.close()


def test_a_message_is_held_for_one_recipient_tagged_for_the_other_and_recorded_for_both(trained_store):
    with running(trained_store, ANN_HOLDS) as pipeline:
        result = pipeline.filter(TO_BOTH, Bytes(SPAM))

    held, raw = parse_held(result.reference, (pipeline.store.held_new / result.reference).read_bytes())
    assert (held.recipients, held.delivered_to, raw) == (
        {"ann@example.test": ["NOTIFY=NEVER"]},
        ["bob@example.test"],
        SPAM,
    )
    assert (held.proof, held.outcomes["ann@example.test"].action, bool(held.evidence)) == ("no-proof", "hold", True)
    assert result.edits.add["X-Spam-Flag"] == "YES"
    assert "ann" not in str(result.edits)
    (record,) = history.trace(Site(pipeline.config), "@example.test", 10)
    assert [outcome.action for outcome in record.outcome_by_recipient().values()] == ["hold", "tag"]


def test_a_message_that_cannot_be_held_is_delivered_to_all(trained_store):
    with running(trained_store, ANN_HOLDS) as pipeline:
        pipeline.store.held_new.rmdir()
        decision = pipeline.filter(TO_BOTH, Bytes(SPAM)).decision

    assert decision.held_for == []
    assert decision.recipients["ann@example.test"].reason.startswith("could not hold it: No such file")


def test_the_log_counts_all_of_ten_thousand_recipients(trained_store, capfd):
    policy = PolicyConfig(recipients={"@holds.test": RecipientConfig(quarantine_at=5)})
    recipients = {f"u{number}@{'holds' if number % 3 else 'example'}.test": [] for number in range(10_000)}
    with running(trained_store, policy) as pipeline:
        pipeline.filter(replace(TO_BOTH, recipients=recipients), Bytes(SPAM))

    assert "to=<u0@example.test>+9999 held=6666" in capfd.readouterr().err


def test_scanning_holding_and_learning_share_one_time_limit(trained_store, monkeypatch):
    disk_recovers, message = threading.Event(), Bytes(SPAM, seconds=2)
    monkeypatch.setattr(pipeline_module, "hold", lambda *_: disk_recovers.wait())
    with running(trained_store, PolicyConfig(quarantine_at=5, spam_traps=("@example.test",))) as pipeline:
        decision = pipeline.filter(TO_BOTH, message).decision
        disk_recovers.set()

    assert decision.overall[:2] == ("tag", "could not hold it: its time is up")
    assert list((pipeline.store.outbox / "corrections").iterdir()) == []


def test_the_text_of_a_pdf_is_scanned(trained_store):
    with running(trained_store, PolicyConfig()) as pipeline:
        message = Bytes(hostile.with_pdf(hostile.pdf(b"BT /F 9 Tf (%b) Tj ET" % GTUBE.encode())))
        assert pipeline.filter(TO_BOTH, message).scan.gtube


def test_slow_pdfs_keep_no_mail_from_being_scanned(trained_store, monkeypatch):
    begun, finished = threading.Event(), threading.Event()

    def read_slowly(files):
        begun.set()
        finished.wait()
        return []

    monkeypatch.setattr(pdf, "read_pdfs", read_slowly)
    with_pdf = hostile.with_pdf(hostile.pdf(b""))
    with running(trained_store, PolicyConfig()) as pipeline, ThreadPoolExecutor() as threads:
        first = threads.submit(pipeline.filter, TO_BOTH, Bytes(with_pdf))
        begun.wait()
        plain, second = pipeline.filter(TO_BOTH, Bytes(SPAM)), pipeline.filter(TO_BOTH, Bytes(with_pdf, seconds=2))
        finished.set()

    assert plain.decision.overall.action == "tag"
    assert (first.result().scan.fault, second.scan.fault) == ("", "")


def test_a_message_whose_recipients_are_unknown_is_not_discarded(trained_store):
    with running(trained_store, PolicyConfig(quarantine_at=5)) as pipeline:
        assert pipeline.filter(replace(TO_BOTH, recipients={}), Bytes(SPAM)).decision.overall.action == "tag"


def test_a_header_without_a_name_does_not_cost_the_verdict(trained_store):
    message = Bytes(SPAM)
    message.headers.append(("", b" odd"))
    with running(trained_store, PolicyConfig(previous_filter=True)) as pipeline:
        assert pipeline.filter(TO_BOTH, message).edits.add["X-Spam-Flag"] == "YES"


def test_a_tagged_subject_keeps_its_letters_in_the_charset_of_the_text(trained_store):
    raw = f"Subject: Счёт за май\nContent-Type: text/plain; charset=koi8-r\n\n{GTUBE}".encode("koi8-r")
    with running(trained_store, PolicyConfig(tag_subject=True)) as pipeline:
        assert header_text(pipeline.filter(TO_BOTH, Bytes(raw)).edits.subject.encode()) == "***SPAM*** Счёт за май"


def test_a_copy_is_not_left_to_a_dovecot_that_has_no_socket_to_ask(trained_store):
    policy = PolicyConfig(tag_at=50, recipients={"ann@example.test": RecipientConfig(tag_at=5, quarantine_at=50)})
    with running(trained_store, policy) as pipeline:
        pipeline.store.dovecot.touch()
        result = pipeline.filter(TO_BOTH, Bytes(SPAM))

    assert ("X-Milterd-Ask" in result.edits.add, result.decision.held_for) == (False, ["ann@example.test"])


def test_one_record_that_cannot_be_kept_does_not_end_the_log(trained_store, capfd):
    with running(trained_store, PolicyConfig()) as pipeline:
        pipeline.filter(replace(TO_BOTH, queue_id="\udcff"), Bytes(SPAM))
        pipeline.filter(replace(TO_BOTH, queue_id="Q2"), Bytes(SPAM))

    assert "Q2: tag" in capfd.readouterr().err
