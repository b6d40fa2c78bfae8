import email
import email.policy
import re
import time
from datetime import datetime, timedelta

import pytest

from milterd.quarantine import digest
from milterd.quarantine.digest import send_daily_digest, send_digests
from milterd.quarantine.expiry import NOTICE_DAYS, expire
from milterd.quarantine.indexing import index_spool
from milterd.samples import samples
from milterd.storage.files import finished_files
from tests import made_up
from tests.quarantine.support import DAY, change_settings, entry_of, listed, open_site, put


def text_of(mail):
    return email.message_from_bytes(mail.data, policy=email.policy.default).get_content()


def ids_in(mail):
    return re.findall(r"(?m)^[0-9a-f]{16}", text_of(mail))


def test_the_digest_lists_each_message_once_least_certain_first(site, listener):
    sure, unsure = put(site, score=25.0), put(site, score=8.1)

    assert [send_digests(site, time.time()).listed for _ in range(2)] == [2, 0]

    (mail,) = listener.received
    assert (mail.mail, mail.recipients, ids_in(mail)) == ("MAIL FROM:<>", ["RCPT TO:<postmaster>"], [unsure, sure])


def test_nothing_expires_until_an_accepted_digest_has_listed_it(site, listener):
    change_settings(site, digest_to=("ann@example.test",))
    old, young, now = put(site, age=90 * DAY), put(site), time.time()
    listener.refuse(".", "451 later")
    assert send_digests(site, now).faults == {"ann@example.test": "451 later"}
    expire(site, now + 365 * DAY)
    assert set(listed(site)) == {old, young}

    listener.accept_all()
    send_digests(site, now)
    ends = [entry_of(site, held_id).expires for held_id in (old, young)]
    assert ends == pytest.approx([now + NOTICE_DAYS * DAY, now + 30 * DAY], abs=60)
    for moment, left in (
        (ends[0] - 1, {old, young}),
        (ends[0] + 1, {young}),
        (ends[1] - 1, {young}),
        (ends[1] + 1, set()),
    ):
        expire(site, moment)
        assert set(listed(site)) == left

    assert not finished_files(site.store.held_indexed)
    with site.database.reading() as connection:
        assert samples.entries(connection) == []


def test_mail_beyond_the_bounds_of_a_digest_is_not_counted_as_listed(site, listener, monkeypatch):
    monkeypatch.setattr(digest, "MAX_ENTRIES", 2)
    monkeypatch.setattr(digest, "MAX_MAILS", 2)
    change_settings(site, digest_to=("ann@example.test",))
    ids = [put(site, score=8.0 + number) for number in range(5)]

    send_digests(site, time.time())
    expire(site, time.time() + 40 * DAY)

    assert [ids_in(mail) for mail in listener.received] == [ids[:2], ids[2:4]]
    assert "1 more will be in a later digest" in text_of(listener.received[1])
    assert listed(site) == ids[4:]


def test_a_site_gets_one_digest_a_day(two_hosts, listener):
    morning = (datetime.now() + timedelta(days=2)).replace(hour=digest.HOUR_OF_DAY, minute=30).timestamp()
    ids = []
    for moment in (morning, morning + 3600, morning + DAY + 3600):
        ids.append(put(two_hosts[0]))
        index_spool(two_hosts[0])
        for host in two_hosts:
            send_daily_digest(host, moment)

    assert [set(ids_in(mail)) for mail in listener.received] == [{ids[0]}, set(ids[1:])]


def test_mail_held_today_waits_for_the_next_morning(tmp_path, listener):
    site, before = open_site(tmp_path, listener=listener), time.time() - 1
    put(site)

    send_daily_digest(site, before)

    assert not listener.received


def test_a_site_that_wants_no_digest_gets_no_daily_error(tmp_path, listener):
    site = open_site(tmp_path, listener=listener, digest_to=())
    put(site, age=2 * DAY)

    send_daily_digest(site, time.time())

    assert not listener.received


def test_the_digest_offers_no_link_and_no_forged_entry(tmp_path, listener):
    site = open_site(tmp_path, listener=listener, digest_to=("ann@example.test", "bob@example.test"))
    subject = "=?utf-8?q?=0A0123456789abcdef_=1B[2J_http://a.example_WWW.b.example_é?=" + " long" * 500
    held_id = put(site, made_up.compose("x@example.net", subject, "body"), to=["a\n0123456789abcdef"])
    listener.refuse("ann@", "550 unknown")

    assert send_digests(site, time.time()).listed == 1

    (mail,) = listener.received
    assert ids_in(mail) == [held_id]
    assert mail.data.isascii() and len(mail.data) < 1500
    assert not re.search("://|WWW[.]|\x1b", text_of(mail))
