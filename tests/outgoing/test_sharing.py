import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from milterd.config import Config, OutgoingConfig
from milterd.outgoing import sharing
from milterd.outgoing.sharing import Sharing
from milterd.storage.site import Site
from tests.outgoing.support import HAM, SPAM, WES, reached, send


@pytest.fixture
def hosts(postgresql, tmp_path):
    config = Config(database=postgresql.fresh_database(), outgoing=OutgoingConfig(max_recipients_per_hour=100))
    first, second = (Site(replace(config, store=str(tmp_path / name))) for name in "ab")
    with closing(first), closing(second):
        jobs = [Sharing(first), Sharing(second)]
        yield first, second, lambda: [job.keep_up() for job in jobs * 2]


def test_hosts_add_up_their_counts_and_share_a_stop_a_resume_and_one_mail(hosts):
    first, second, share = hosts
    assert reached(first, 3, SPAM, 10) == 30
    share()
    assert reached(second, 9, SPAM, 10) == 10
    share()
    assert send(first, HAM)

    told = []
    for host in (first, second, first):
        sharing.tell_once(host, told.append)
    assert [(tally.login, tally.sent_since(0).recipients) for tally in told] == [(WES, 40)]

    sharing.switch(first, WES, stop=False, by="root")
    share()
    assert reached(second, 9, SPAM, 10) == 40
    share()
    sharing.tell_once(first, told.append)
    assert len(told) == 2


def test_the_hourly_limit_is_for_all_hosts_together(hosts):
    first, second, share = hosts
    assert reached(first, 6, HAM, 10) == 60
    share()
    assert reached(second, 9, HAM, 10) == 40
    assert [tally.describe(time.time()) for tally in sharing.held_up(second)] == ["at its hourly limit"]
    sharing.switch(second, WES, stop=False, by="root")
    assert reached(second, 20, HAM, 10) == 100


def test_a_stop_outlasts_the_hosts_files_and_idleness_but_other_logins_do_not(site, monkeypatch):
    send(site, HAM, login="ann")
    sharing.switch(site, WES, stop=True, by="root")
    sharing.tell_once(site, pytest.fail)
    later = time.time() + sharing.KEEP_SECONDS + 1
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        sharing.prune(site)
    (path,) = site.store.outgoing.iterdir()
    path.unlink()

    Sharing(site).keep_up()
    assert "by the admin" in send(site, HAM)
    assert [tally.login for tally in sharing.tallies(site)] == [WES]


def test_resuming_a_mistyped_login_leaves_no_trace(site):
    sharing.switch(site, "wse", stop=False, by="root")
    assert sharing.tallies(site) == []


def test_erasing_forgets_a_login_but_lifts_no_stop(site):
    send(site, HAM, login="ann")
    sharing.switch(site, WES, stop=True, by="root")
    for login in ("ann", WES):
        sharing.erase_login(site, login)
    assert [tally.login for tally in sharing.tallies(site)] == [WES] and send(site, HAM)
