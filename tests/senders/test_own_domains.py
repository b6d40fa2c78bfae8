"""Which domains a host takes for the site's own."""

import os
import time

import pytest

from milterd.config import Config, PolicyConfig
from milterd.dangers.checks import Checks
from milterd.mail.envelope import Envelope
from milterd.mail.outline import split_message
from milterd.senders import own_domains
from milterd.senders.own_domains import has_taken_mail, note_domains, own_domain_above
from milterd.storage.layout import Store
from tests.rigs.daemon import run_milterd

MESSAGE = b"From: kim@far.example\nTo: ann@theirs.example\nSubject: Minutes\n\nSee you on Thursday.\n"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path).create()


def test_explaining_a_message_does_not_make_its_recipients_domain_the_sites_own(store):
    run_milterd("explain", "-", "--store", store.path, stdin=MESSAGE)
    assert not has_taken_mail(store, "theirs.example")


@pytest.mark.parametrize(("relays", "expected"), [(("10.0.0.5",), "ours.example"), ((), "")])
def test_a_private_client_shows_an_own_domain_only_if_it_is_a_listed_relay(store, relays, expected):
    to, outline = "ann@ours.example", split_message(MESSAGE)
    envelope = Envelope(queue_id="Q", client_address="10.0.0.5", recipients={to: []}, mailers={to: "relay"})
    Checks(Config(policy=PolicyConfig(relays=relays)), store).on_sight(envelope, outline, outline.headers)
    assert own_domain_above(store, (), "mail.ours.example") == expected


def test_domains_are_bounded_by_age_and_by_number(store, monkeypatch):
    ages = {"new.example": 0, "old.example": 29, "gone.example": 31}
    note_domains(store, "192.0.2.1", dict.fromkeys(ages, "virtual"), ())
    for domain, days in ages.items():
        os.utime(store.senders / f"domain-{domain}", (0, time.time() - days * 86400))
    assert [has_taken_mail(store, domain) for domain in ages] == [True, True, False]
    monkeypatch.setattr(own_domains, "MAX_REMEMBERED", 1)
    own_domains.drop_excess(store)
    assert [path.name for path in store.senders.iterdir()] == ["domain-new.example"]
