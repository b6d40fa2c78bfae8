"""Two hosts, each in its own network namespace with its own store, and one PostgreSQL."""

import os
import shutil
import signal
import time
import zlib
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from milterd.config import Config
from milterd.models.manifests import ModelError, generation_ids, read_manifest
from milterd.samples import samples
from milterd.storage.layout import Store
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.daemon import json_lines, run_milterd
from tests.rigs.hosts import HostMilterd, HostPostfix, HubPostgreSQL, Network
from tests.rigs.load import Load, model_of
from tests.rigs.machine import wait_until
from tests.rigs.mail import HAM, SPAM, is_tagged
from tests.rigs.processes import freeze

RELEASE_PORT = 10026


@pytest.fixture(scope="module")
def site(trained_original, tmp_path_factory):
    """A site that was moved from SQLite on its first host. The second began with an empty store."""
    folder = tmp_path_factory.mktemp("site")
    store = shutil.copytree(trained_original, folder / "first", symlinks=True)
    with Network() as network, HubPostgreSQL(network) as server, ExitStack() as stack:
        url = server.fresh_database()
        run_milterd("database", "move", url, "--store", store)
        config = {
            "database": server.over_tcp(url),
            "policy": {"quarantine_at": 5},
            "quarantine": {"smtp": f"127.0.0.1:{RELEASE_PORT}"},
            "learning": {"keep_generations": 2},
        }

        def add_host(name):
            return HostMilterd(network.join(name), folder / name, config)

        first, second = (stack.enter_context(add_host(name)) for name in ("first", "second"))
        second.wait_for_log("using model")
        database = stack.enter_context(closing(Site(Config(store=str(folder / "test"), database=url)))).database
        yield SimpleNamespace(
            network=network, server=server, database=database, first=first, second=second, add_host=add_host
        )


def spam_samples(site):
    with site.database.reading() as connection:
        return samples.count(connection).spam


def spam_learned_by(host):
    """How many spam samples the model that answers on a host was built from."""
    with suppress(ModelError):  # It was pruned a moment ago.
        return read_manifest(host.store / "generations" / model_of(host.send(HAM))).spam
    return None


def wait_for_spam(host, count):
    host.wait_until(lambda: spam_learned_by(host) == count, f"a model with {count} spam")


def is_flagged(host, raw):
    return is_tagged(host.send(raw, recipients=["postmaster"]))


def held_on(host):
    return {entry["queue_id"]: entry["id"] for entry in json_lines(host.run("quarantine", "list", "--json").stdout)}


def test_a_new_host_with_an_empty_store_scores_like_the_first(site):
    def verdict(host):
        reply = host.send(HAM)
        return model_of(reply), reply.header("X-Milterd").split()[0]

    wait_until(lambda: verdict(site.second) == verdict(site.first), "both hosts to agree")
    assert site.second.status()["ready"] is True


def test_a_correction_on_one_host_changes_the_others_verdict_and_old_models_go_from_both(site, record_property):
    def seconds_to_cross(teacher, label, pupil):
        assert is_flagged(pupil, next_one) == (label == "--ham")
        started = time.monotonic()
        teacher.run("learn", label, stdin=reported)
        for host in (pupil, teacher):
            host.wait_until(lambda host=host: is_flagged(host, next_one) == (label == "--spam"), "the correction")
        return time.monotonic() - started

    text = " ".join(f"zork{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")
    reported, next_one = (made_up.compose("zork@zork.example.org", "zorks", text, number) for number in (1, 2))
    record_property("seconds", seconds_to_cross(site.first, "--spam", site.second))
    record_property("seconds", seconds_to_cross(site.second, "--ham", site.first))

    def kept():
        return [generation_ids(Store(host.store)) for host in (site.first, site.second)]

    wait_until(lambda: kept()[0] == kept()[1] and len(kept()[0]) == 2, lambda: f"two generations each: {kept()}")


def test_a_rollback_on_one_host_applies_to_the_other(site):
    site.first.run("train")
    newest = site.first.status()["model"]
    site.second.run("model", "rollback")
    try:
        older = site.second.status()["model"]
        site.first.wait_until(lambda: model_of(site.first.send(HAM)) == older, "the rollback")
        assert older < newest
    finally:
        site.first.run("model", "resume")


def test_mail_held_on_one_host_is_traced_and_released_from_the_other(site):
    raw = made_up.GTUBE.replace(b"Subject: test", b"Subject: held elsewhere")
    assert site.first.send(raw, queue_id="HELD1", recipients=["bob@example.test"]).action == "discard"
    held_id = wait_until(lambda: held_on(site.second).get("HELD1"), "the second host to list it")

    with HostPostfix(site.second.host, release_port=RELEASE_PORT) as postfix:
        site.second.run("quarantine", "release", held_id)
        (copy,) = postfix.wait_for_mail("bob@example.test")

    assert copy.endswith(raw.partition(b"\n\n")[2])
    assert "HELD1" not in held_on(site.first)
    site.first.wait_until(lambda: not list(site.first.store.glob(f"held/*/{held_id}")), "the first host's file to go")
    traced = wait_until(lambda: site.second.run("trace", "--json", "HELD1", check=False).stdout, "the decision")
    assert [(record["host"], record["action"]) for record in json_lines(traced)] == [("first", "hold")]


def test_losing_the_database_under_load_loses_no_mail_and_no_label(site):
    reported, before = made_up.message(True, 9001), spam_samples(site)
    with Load(site.first, pause=0.05) as load:
        load.wait_for_more()
        site.server.kill()
        try:
            load.wait_for_more()
            (outcome,) = json_lines(site.first.run("learn", "--spam", "--json", stdin=reported).stdout)
            site.second.restart()
            assert is_flagged(site.second, SPAM)
            assert site.first.status()["database_error"]
        finally:
            site.server.start()
        load.wait_for_more()

    assert outcome["outcome"] == "waiting"
    assert load.errors == []
    assert {reply.action for reply in load.replies} == {"discard"}
    sent = {f"LOAD{number}" for number in range(len(load.replies))}
    wait_until(lambda: sent <= held_on(site.second).keys(), "all the held mail to be listed")
    wait_for_spam(site.second, before + 1)
    assert "Traceback" not in site.first.log + site.second.log


def builder_on(host):
    for pid in host.pids:
        with suppress(OSError):
            if b"daemon.builder" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    return None


@contextmanager
def caught_training(site, host, others, raw):
    """Label `raw` as spam, and give the process on `host` that has begun to build with it, and cannot finish yet."""
    holds_lock_and_waits = sa.text(
        "SELECT bool_or(granted AND objid::bigint = :trainer) AND bool_or(NOT granted) FROM pg_locks"
        " JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND host(client_addr) = :address"
    ).bindparams(trainer=zlib.crc32(b"trainer"), address=host.host.address)

    def is_training():
        with site.database.reading() as connection:
            return connection.scalar(holds_lock_and_waits) and builder_on(host)

    with ExitStack() as turn:
        with site.database.lock("trainer"):
            host.run("learn", "--spam", stdin=raw)
            turn.enter_context(site.database.writing())
            for other in others:  # The first to see the lock free would take it.
                wait_until(lambda other=other: not builder_on(other), "an earlier build to end")
                freeze(other.pids)
        try:
            yield host.wait_until(is_training, "the build to begin")
        finally:
            for other in others:
                other.signal_all(signal.SIGCONT)


def test_killing_the_trainer_loses_no_label(site):
    reported, before = made_up.message(True, 9002), spam_samples(site)
    with caught_training(site, site.first, [site.second], reported) as builder:
        os.kill(builder, signal.SIGKILL)

    for host in (site.first, site.second):
        wait_for_spam(host, before + 1)


def test_another_host_takes_over_when_the_trainers_host_vanishes(site, record_property):
    reported, before = made_up.message(True, 9003), spam_samples(site)
    with site.add_host("third") as third:
        third.wait_for_log("using model")
        with caught_training(site, third, [site.first, site.second], reported):
            site.network.unplug(third.host)
            assert is_flagged(third, SPAM), "a host that is cut off still filters"
            third.kill()

    started = time.monotonic()
    wait_for_spam(site.second, before + 1)
    record_property("seconds", time.monotonic() - started)
