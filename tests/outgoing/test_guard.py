import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from milterd.bayes.scale import TAG_AT
from milterd.config import Config, OutgoingConfig, PolicyConfig
from milterd.outgoing.guard import SURE_TO_STOP
from milterd.senders.own_domains import note_domains
from milterd.storage.site import Site
from tests.made_up import CASES, compose
from tests.outgoing.support import HAM, MILD_SPAM, SPAM, WES, reached, replay, send, strangers, sure_level_of
from tests.rigs import corpora
from tests.rigs.corpora import Entry
from tests.teaching import verdicts


@pytest.fixture
def site(tmp_path):
    return Site(Config(store=str(tmp_path / "untrained")))


@pytest.mark.parametrize(
    ("points", "each", "left"),
    [(SPAM, 1, 49), (SPAM, 10, 40), (SPAM, 100, 0), (SPAM, 400, 0), (MILD_SPAM, 10, 1000), (MILD_SPAM, 400, 800)],
)
def test_a_burst_is_stopped_with_all_further_mail_of_that_login_alone(site, points, each, left):
    assert reached(site, 1200 // each, points, each) == left
    assert "sent spam" in send(site, HAM, login=WES.upper(), mailer="virtual")
    assert send(site, HAM, login="ann@example.test") == send(site, HAM, login="") == ""


def test_workers_share_one_count(site):
    with ThreadPoolExecutor(8) as workers:
        assert sum(workers.map(lambda _: reached(site, 50, SPAM, 1), range(8))) == 49


def test_neither_earlier_good_mail_nor_some_between_hides_a_burst(site):
    send(site, HAM, 500)
    refusals = [send(site, points) for _ in range(100) for points in (SPAM, HAM, HAM)]
    assert refusals[::3].count("") == 49


def test_volume_a_circular_and_forwarded_spam_stop_nobody(site):
    abuse_desks = strangers(3)
    assert reached(site, 500, MILD_SPAM, 1) + reached(site, 1, MILD_SPAM, 400) + reached(site, 3, HAM, 500) == 2400
    assert not any(send(site, SPAM, abuse_desks) for _ in range(100))
    assert reached(site, 100, None, 10) == 1000


def test_only_outside_recipients_count_whatever_the_sender_and_the_mailer_claim(site):
    note_domains(site.store, "192.0.2.1", {"behind.example": "relay"}, ())
    assert send(site, SPAM, strangers(100, "example.test"), mailer="virtual") == ""
    assert send(site, SPAM, strangers(100, "behind.example")) == ""
    assert send(site, SPAM, 100, mailer="lmtp", sender="anyone@far.example")
    assert send(site, SPAM, strangers(100, "far.example"), login="bare", sender="anyone@far.example")


def test_a_proxy_that_brings_incoming_mail_as_an_internal_client_is_never_stopped(site):
    for user in strangers(100, "example.test"):
        assert send(site, SPAM, [user], mailer="lmtp", login="", sender="anyone@far.example") == ""


def test_old_spam_is_forgotten(site, monkeypatch):
    assert reached(site, 4, SPAM, 10) == 40
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert reached(site, 9, SPAM, 10) == 40


def test_a_client_passes_on_outside_mail_and_bounces_even_when_stopped_but_a_login_cannot_claim_to(site):
    assert reached(site, 20, SPAM, 10, login="", fields=["x-milterd"]) == 200
    assert reached(site, 20, SPAM, 10, login="", sender="", fields=["resent-from", "delivered-to"]) == 40
    assert send(site, SPAM, login="", fields=["x-milterd"]) == send(site, SPAM, login="", sender="") == ""
    assert reached(site, 100, SPAM, 1, sender="", fields=["x-milterd"]) == 49


def test_the_hourly_limit_defers_only_what_is_over_it_and_lifts_itself(site, monkeypatch):
    site.config = replace(site.config, outgoing=OutgoingConfig(max_recipients_per_hour=25))
    assert reached(site, 5, HAM, 10) == 20 and "25 outside recipients" in send(site, HAM, 6)
    assert send(site, HAM, 5) == send(site, HAM, strangers(50, "example.test"), mailer="lmtp") == ""
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert reached(site, 5, HAM, 10) == 20


def test_shadow_mode_stops_nobody(site):
    site.config = replace(site.config, policy=PolicyConfig(shadow=True))
    assert reached(site, 40, SPAM, 10) == 400


def test_a_damaged_file_starts_anew(site):
    reached(site, 4, SPAM, 10)
    (path,) = site.store.outgoing.iterdir()
    path.write_bytes(path.read_bytes()[:-7])
    assert reached(site, 9, SPAM, 10) == 40


@pytest.mark.parametrize("trained", [False, True])
def test_real_good_mail_stops_nobody(request, site, trained):
    """`python -m benchmarks speed own-mail` replays these corpora whole."""
    if trained:
        site = Site(Config(store=str(request.getfixturevalue("corpus_store"))))
    ham = [[entry for entry in corpora.entries(name) if not entry.is_spam] for name in ("list", "enron", "notices")]
    assert replay(site, [entry for entries in ham for entry in entries[-500:]]) < SURE_TO_STOP
    assert send(site, HAM) == ""


def test_no_good_circular_is_sure_spam_to_the_starter(site):
    """The circulars are model-written, and many are about money. Each has its subject on its first line."""
    texts = Path(__file__).with_name("circulars.txt").read_text().format(name="Kim").split("\n\n")
    scores = [verdict.score for verdict in verdicts(site, *(compose(WES, *text.split("\n", 1)) for text in texts))]
    assert TAG_AT < max(scores) < sure_level_of(site)


def test_an_untrained_site_stops_the_storys_burst(site):
    burst = Entry("spam", CASES / "stories/stolen-login/2-burst.eml")
    assert replay(site, [burst] * 60) == SURE_TO_STOP and send(site, HAM)
