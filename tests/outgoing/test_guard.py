import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from milterd.config import Config, OutgoingConfig, PolicyConfig
from milterd.mail.envelope import Envelope
from milterd.outgoing.guard import SPAMMED_TO_STOP
from milterd.senders.own_domains import OwnDomains
from milterd.storage.site import Site
from tests.made_up import CASES
from tests.outgoing.support import HAM, SPAM, SURE_SPAM, WES, reached, replay, send, strangers
from tests.rigs import corpora
from tests.rigs.corpora import Entry


@pytest.fixture
def site(tmp_path):
    return Site(Config(store=str(tmp_path / "untrained")))


@pytest.mark.parametrize(
    ("points", "each", "left"), [(SPAM, 1, 49), (SPAM, 10, 40), (SPAM, 100, 100), (SURE_SPAM, 400, 0)]
)
def test_a_burst_is_stopped_with_all_further_mail_of_that_login_alone(site, points, each, left):
    assert reached(site, 400 // each, points, each) == left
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
    assert reached(site, 500, HAM, 1) + reached(site, 1, SPAM, 500) + reached(site, 3, HAM, 500) == 2500
    assert not any(send(site, SURE_SPAM, abuse_desks) for _ in range(100))
    assert reached(site, 100, None, 10) == 1000


def test_only_outside_recipients_count_whatever_the_sender_and_the_mailer_claim(site):
    OwnDomains(site.store).learn(Envelope(queue_id="Q", client_address="192.0.2.1"), {"behind.example": "relay"})
    assert send(site, SURE_SPAM, strangers(100, "example.test"), mailer="virtual") == ""
    assert send(site, SURE_SPAM, strangers(100, "behind.example")) == ""
    assert send(site, SURE_SPAM, 100, mailer="lmtp", sender="anyone@far.example")
    assert send(site, SURE_SPAM, strangers(100, "far.example"), login="bare", sender="anyone@far.example")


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
    assert reached(site, 40, SURE_SPAM, 10) == 400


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
    assert replay(site, [entry for entries in ham for entry in entries[-500:]]) < SPAMMED_TO_STOP
    assert send(site, HAM) == ""


def test_an_untrained_site_stops_the_storys_burst(site):
    burst = Entry("spam", CASES / "stories/stolen-login/2-burst.eml")
    assert replay(site, [burst] * 60) == SPAMMED_TO_STOP and send(site, HAM)
