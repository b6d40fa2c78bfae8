"""`milterd status` and `milterd doctor` claim no health that is not so."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from milterd.config import Config, PolicyConfig, RecipientConfig
from milterd.doctor.findings import guarded
from milterd.doctor.site import check_database
from milterd.status import filtering, full_status, site_status
from milterd.storage.layout import Store
from milterd.storage.presence import is_shown
from milterd.storage.site import Site
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.dns import Dnsmasq
from tests.rigs.mail import HAM, SPAM, is_tagged
from tests.rigs.processes import freeze


def status_of(store, **policy):
    return full_status(Config(store=str(store), policy=PolicyConfig(**policy)))


def doctors_failures(milter):
    arguments = ["doctor", "--json", "--socket", milter.spec, "--sendmail-cf", os.devnull]
    findings = json.loads(milter.run(*arguments, check=False).stdout)["findings"]
    return [f"{f['message']} | {f['fix']}" for f in findings if f["level"] == "failure" and f["check"] != "sendmail"]


def test_without_a_daemon_the_model_is_ready_but_the_site_is_stopped(trained_store):
    shown = json.loads(run_milterd("status", "--json", "--store", trained_store).stdout)
    text = run_milterd("status", "--store", trained_store).stdout

    assert (shown["ready"], shown["healthy"], shown["state"]) == (True, False, "stopped")
    assert shown["notes"][0].startswith("no daemon is running on this store, so mail is not scanned; run ")
    assert text.startswith("State:          stopped\n")


def test_the_state_follows_the_daemon(trained_store, monkeypatch):
    with Milterd(trained_store) as milter:
        assert status_of(trained_store).healthy
        assert "ready, and filtering mail" in milter.run("status").stdout
        freeze(milter.pids[:2])
        with monkeypatch.context() as patch, closing(Site(Config(store=str(trained_store)))) as site:
            patch.setattr(filtering, "_PATIENCE_SECONDS", 0.2)
            assert site_status(site, probe=True).state == "not answering"
        milter.signal_all(signal.SIGCONT)
        Path(milter.address).unlink()
        assert status_of(trained_store).state == "not answering"
        milter.kill()
        assert status_of(trained_store).state == "stopped"


def test_those_who_ask_at_once_do_not_take_each_other_for_a_daemon(trained_store):
    (trained_store / "locks/daemon").touch()
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda _: is_shown(Store(trained_store), "daemon"), range(3000)))


def test_a_daemon_that_cannot_read_a_model_that_root_can_is_noticed(trained_store):
    without_roots_rights = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    (trained_store / "current/manifest.json").chmod(0)
    with Milterd(trained_store, wrapper=without_roots_rights) as milter:
        status = status_of(trained_store)
        assert not status.healthy
        assert "no readable model" in [note.state for note in status.notes]
        assert doctors_failures(milter)

        (trained_store / "current/manifest.json").chmod(0o600)
        os.utime(trained_store / "current/manifest.json")
        milter.wait_until(lambda: status_of(trained_store).healthy, "the model to be loaded")


def test_mail_that_is_all_skipped_as_internal_is_noticed_and_the_fix_mends_it(trained_store):
    def through_a_proxy(mail, **envelope):
        with milter.connect(client_address="127.0.0.1") as client:
            return client.send(mail, **envelope)

    with Dnsmasq({}) as dns, Milterd(trained_store, {"dns": {"nameservers": [dns.nameserver]}}) as milter:
        for _ in range(3):
            through_a_proxy(HAM, auth="bob")
        milter.wait_for_log("skip", 3)
        assert milter.status()["healthy"], "users who log in are no sign of a proxy"

        for _ in range(3):
            through_a_proxy(SPAM)
        milter.wait_for_log("skip", 6)
        for _ in range(2):  # Doctor's own test message does not hide the fault.
            (failure,) = doctors_failures(milter)
            assert failure.endswith("add 127.0.0.1 to policy.relays")
        assert milter.status()["state"] == "skipping all mail"

        milter.reload(milter.config | {"policy": {"relays": ["127.0.0.1"]}})
        assert milter.status()["healthy"]
        milter.wait_until(lambda: is_tagged(through_a_proxy(SPAM)), "the proxy's mail to be scanned")


def test_internal_mail_beside_outside_mail_is_no_fault(trained_store):
    with Milterd(trained_store) as milter:
        milter.send(HAM)
        with milter.connect(client_address="127.0.0.1") as client:
            for _ in range(30):
                client.send(HAM)
        milter.wait_for_log("skip", 30)
        assert status_of(trained_store).healthy


def test_each_recipients_levels_and_the_relays_are_shown(trained_store, tmp_path):
    levels = {"@example.com": RecipientConfig(reject_at=15), "sales@example.com": RecipientConfig(tag_at=10)}
    status = status_of(trained_store, tag_at=6, recipients=levels)
    points = {who: {name: level.points for name, level in given.items()} for who, given in status.recipients.items()}
    assert status.thresholds["tag"].points == 6
    assert points == {"@example.com": {"tag": 6, "reject": 15}, "sales@example.com": {"tag": 10, "reject": 15}}

    (config := tmp_path / "milterd.yaml").write_text(
        "policy: {relays: [192.0.2.7], recipients: {sales@example.com: {tag_at: 10}}}"
    )
    text = run_milterd("status", "--config", config, "--store", trained_store).stdout
    assert "For sales@example.com: tag at 10.0\n" in text
    assert "192.0.2.7 (scanned, and never rejected)" in text


@pytest.mark.parametrize("content", [None, b"", b"junk" * 2000], ids=["removed", "emptied", "overwritten"])
def test_a_lost_database_is_a_fault_and_doctor_gives_its_cause_and_fix_apart(trained_store, content):
    (trained_store / "milterd.sqlite").unlink()
    if content is not None:
        (trained_store / "milterd.sqlite").write_bytes(content)

    (finding,) = guarded("database", check_database(Config(store=str(trained_store))))
    (note,) = [note for note in status_of(trained_store).notes if note.state == "database fault"]

    assert (finding.level, finding.message, finding.fix) == ("failure", note.cause, note.fix)
    assert "database restore" in note.fix


def test_a_disk_that_is_nearly_full_is_noted(trained_store, monkeypatch):
    monkeypatch.setattr(filtering, "MIN_FREE_MB", shutil.disk_usage(trained_store).total)
    assert any("MB are free" in note.cause for note in status_of(trained_store).notes)
