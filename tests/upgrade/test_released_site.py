"""What a site stored with a released version opens whole. write_site.py made the archive with that version."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from milterd.config_file import load_config
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.manifests import current_manifest
from milterd.quarantine import links
from milterd.senders.correspondents import has_written
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.web.app import create_app
from tests import made_up
from tests.quarantine.support import Listener
from tests.rigs.daemon import Milterd, json_lines, run_milterd
from tests.rigs.machine import output_of
from tests.rigs.mail import HAM, is_tagged
from tests.rigs.mta import wire_form
from tests.upgrade.write_site import ANN, BOB, COUSIN, FRIEND, LOGIN, PASSWORD, settings
from tests.web.conftest import Visitor


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0"])
def unpacked(request, once):
    def unpack(folder):
        with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
            archive.extraction_filter = lambda member, _: member  # The archive is our own.
            archive.extractall(folder)

    return once(f"released-{request.param}", unpack)


@pytest.fixture(params=["sqlite store", "postgresql store", "sqlite backup", "postgresql backup"])
def old(request, unpacked, tmp_path):
    """A site as the released version left it, or as its backup restores it, before any daemon has run on it."""
    kind, form = request.param.split()
    server = request.getfixturevalue("postgresql") if kind == "postgresql" else None
    url = server.fresh_database() if server else None
    config = tmp_path / "milterd.yaml"

    def run(*arguments, **options):
        return run_milterd(*arguments, "--config", config, **options).stdout

    with Listener() as listener:
        chosen = settings(listener.address, url)
        config.write_text(json.dumps(chosen | {"store": "store"}))
        if form == "backup":
            run("database", "restore", unpacked / kind / "backup.zip")
        else:
            output_of("cp", "-a", unpacked / kind / "store", tmp_path / "store")
            if server:
                output_of(
                    server.programs / "psql", "-X", "-v", "ON_ERROR_STOP=1", url, "-f", unpacked / kind / "dump.sql"
                )
        said = json.loads((unpacked / kind / "said.json").read_text())
        yield SimpleNamespace(
            run=run, said=said, config=config, settings=chosen, store=tmp_path / "store", listener=listener
        )


def assert_same_fields(now, before, but=()):
    """Every field of the released output is still there, with its value."""
    assert set(now) >= set(before)
    assert {name: now[name] for name in before if name not in but} == {
        name: value for name, value in before.items() if name not in but
    }


def check_history(old):
    for now, before in zip(json_lines(old.run("model", "list", "--json")), old.said["models"], strict=True):
        assert_same_fields(now, before, but=["estimate"])
        before["estimate"].pop("lacking", None)  # This was advice on the samples, and no measurement.
        assert_same_fields(now["estimate"], before["estimate"])
    for term in (ANN, "@example.test"):
        waiting, *traced = json_lines(old.run("trace", term, "--json"))
        assert waiting["queue_id"] == "WAITING"
        by_reference = {line["reference"]: line for line in traced}
        for before in old.said["trace"]:
            assert_same_fields(by_reference[before["reference"]], before)
        assert len(old.said["trace"]) >= 5


def check_held_mail(old):
    for state, entries in old.said["quarantine"].items():
        listed = {line["id"]: line for line in json_lines(old.run("quarantine", "list", "--json", "--state", state))}
        for before in entries:
            assert_same_fields(listed[before["id"]], before, but=["copies"])
            for copy, copy_before in zip(listed[before["id"]]["copies"], before.get("copies", []), strict=False):
                assert_same_fields(copy, copy_before)
        if state == "held":
            assert [line["queue_id"] for line in listed.values()].count("WAITING") == 1

    old.run("quarantine", "release", old.said["partly_released"])

    (mail,) = old.listener.received
    assert mail.recipients == [f"RCPT TO:<{BOB}>"]
    assert mail.data.endswith(wire_form(made_up.message(True, 9014)))


def check_login(old):
    site = Site(load_config(old.config))
    visitor = Visitor(create_app(site, "127.0.0.1"))
    visitor.log_in(LOGIN, PASSWORD)
    assert visitor.get("/overview").status_code == 200
    site.close()


def check_senders(old):
    """The stored rules are all there, and the move that waited has added one. A link that was sent still works."""
    rules = json_lines(old.run("senders", "list", "--json"))
    for before in old.said["rules"]:
        assert_same_fields(next(rule for rule in rules if rule["sender"] == before["sender"]), before)
    assert len(rules) == len(old.said["rules"]) + 1

    site = Site(load_config(old.config))
    assert links.verify(site, old.said["link"].split("/")[-2], old.said["time"] + 13 * 86400).name == ANN
    with site.database.reading() as connection:
        assert all(has_written(connection, ANN, other) for other in (FRIEND, COUSIN))
    assert "limited for @xn--bcher-kva.example" in old.run("web", "users")
    site.close()


def check_samples_and_model(old):
    """The old model serves at once, and the daemon then replaces it with one from the same samples."""
    assert json.loads(old.run("score", "--json", stdin=made_up.message(True, 9500)))["spam"] is True
    with Milterd(old.store, old.settings | {"policy": {}}) as daemon:
        assert is_tagged(daemon.send(made_up.message(True, 9500)))
        daemon.wait_until(lambda: daemon.status()["pending_labels"] == 0, "the waiting label to be used")
        daemon.wait_until(lambda: current_manifest(Store(old.store)).tokenizer == TOKENIZER_VERSION, "a rebuild")
        status = daemon.status()
        assert is_tagged(daemon.send(made_up.message(True, 9501)))
        assert not is_tagged(daemon.send(HAM))

    # The waiting label adds a spam. The message that this test released was a sample already.
    before = old.said["status"]
    assert set(status) >= set(before)
    assert status["samples"] == {"spam": before["samples"]["spam"] + 1, "ham": before["samples"]["ham"]}
    assert status["reporters"] == {ANN: {"spam": 2, "ham": 0}}
    assert (status["ready"], status["held_back"], status["pinned"]) == (True, None, None)
    for number in (9001, 9020):
        forgotten = old.run("learn", "--forget", "--json", stdin=made_up.message(True, number))
        assert json.loads(forgotten)["outcome"] == "forgotten"


def test_the_site_opens_whole(old):
    check_history(old)
    check_held_mail(old)
    check_login(old)
    check_samples_and_model(old)
    if "rules" in old.said:
        check_senders(old)
