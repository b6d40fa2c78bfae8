"""New generations go live in every worker without a lost message, and bad ones do not go live at all."""

import json
import shutil
import threading
from contextlib import closing

import pytest

from milterd.config import Config
from milterd.models.manifests import generation_ids
from milterd.models.registry import update_learning
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.system.watch import watch
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.load import Load, model_of
from tests.rigs.mail import HAM, SPAM, file_score, score_of

NEWER = "99990101-000000-0000"


@pytest.fixture(scope="module")
def two_models_original(once, trained_original):
    def fill(folder):
        shutil.copytree(trained_original, folder / "store", symlinks=True)
        run_milterd("train", "--store", folder / "store", "--model", "textbook")

    return once("two-models", fill) / "store"


@pytest.fixture
def store(two_models_original, tmp_path):
    """It has a weighted generation, and a newer textbook one that is current."""
    return Store(shutil.copytree(two_models_original, tmp_path / "store", symlinks=True))


def put_in_service(store, generation):
    with closing(Site(Config(store=str(store.path)))) as site:
        update_learning(site, active=generation)


def wait_for_model(daemon, generation):
    daemon.wait_until(lambda: model_of(daemon.send(SPAM)) == generation, f"model {generation}")


def test_twenty_swaps_under_load_reach_every_worker_and_each_message_gets_one_models_score(store):
    generations, probabilities = generation_ids(store), {}
    with Milterd(store.path, workers=2) as daemon, Load(daemon, lambda _: HAM) as load:
        daemon.wait_for_log("listening on")
        for swap in range(20):
            put_in_service(store, generations[swap % 2])
            daemon.wait_for_log("using model", 2 * (swap + 2))
            assert {model_of(daemon.send(HAM)) for _ in range(5)} == {generations[swap % 2]}
            load.wait_for_more(10)
        assert daemon.log.count("using model") == 2 * 21, "reading a model made a worker load it again"

    for reply in load.replies:
        probabilities.setdefault(model_of(reply), set()).add((reply.header("X-Milterd").split()[0], score_of(reply)))
    assert load.errors == []
    assert {model: len(found) for model, found in probabilities.items()} == dict.fromkeys(generations, 1)


def truncate(folder):
    (folder / "vector.npy").write_bytes((folder / "vector.npy").read_bytes()[:1000])


def flip_a_bit(folder):
    content = bytearray((folder / "vector.npy").read_bytes())
    content[-100] ^= 1
    (folder / "vector.npy").write_bytes(content)


def change_manifest(**changes):
    def change(folder):
        (folder / "manifest.json").write_text(json.dumps(json.loads((folder / "manifest.json").read_text()) | changes))

    return change


DAMAGE = [
    (truncate, "truncated"),
    (flip_a_bit, "checksum"),
    (lambda folder: (folder / "log-prob.npy").unlink(), "log-prob.npy"),
    (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json"),
    (change_manifest(format=99), "upgrade milterd"),
    (change_manifest(checksums={}), "checksum"),
    (shutil.rmtree, "No such file"),
]


def test_a_bad_generation_is_refused_and_logged_and_the_old_one_stays(store):
    older, current = generation_ids(store)
    with Milterd(store.path) as daemon, Load(daemon) as load:
        for count, (damage, cause) in enumerate(DAMAGE, 1):
            damage(shutil.copytree(store.generations / older, store.generations / f"{NEWER}{count}"))
            put_in_service(store, f"{NEWER}{count}")
            assert cause in daemon.wait_for_log(f"refused .*{NEWER}{count}.*keeping model {current}")[0]
            load.wait_for_more(3)

    assert load.errors == []
    assert {model_of(reply) for reply in load.replies} == {current}


def test_a_generation_that_is_still_being_copied_goes_live_once_it_is_whole(store):
    older, _ = generation_ids(store)
    partial = shutil.copytree(store.generations / older, store.generations / NEWER)
    truncate(partial)
    with Milterd(store.path) as daemon:
        put_in_service(store, NEWER)
        daemon.wait_for_log("refused the current model")
        shutil.copy(store.generations / older / "vector.npy", partial)

        wait_for_model(daemon, older)


def test_damage_to_the_model_in_service_brings_back_an_older_one(store):
    older, current = generation_ids(store)
    with Milterd(store.path) as daemon:
        with (store.generations / current / "log-prob.npy").open("r+b") as mapped:
            mapped.seek(200)
            mapped.write(bytes(200))

        wait_for_model(daemon, older)


def test_with_no_readable_model_mail_is_delivered_until_training_mends_it(store):
    for generation in generation_ids(store):
        (store.generations / generation / "log-prob.npy").write_bytes(b"")
    with Milterd(store.path, {"policy": {"reject_at": 5}}) as daemon:
        reply = daemon.send(SPAM)
        assert (reply.action, reply.header("X-Milterd")[:11]) == ("accept", "not scanned")

        daemon.run("train", "--model", "weighted")
        daemon.wait_until(lambda: daemon.send(SPAM).action == "reject", "the new model")


def test_a_swap_is_noticed_after_the_stores_folder_has_been_replaced(store, tmp_path):
    older, _ = generation_ids(store)
    copy = Store(shutil.copytree(store.path, tmp_path / "copy", symlinks=True))
    with Milterd(store.path) as daemon:
        store.path.rename(tmp_path / "before")
        copy.path.rename(store.path)
        put_in_service(store, older)

        wait_for_model(daemon, older)


def test_probability_files_from_an_outside_program_go_live_with_no_command(store):
    with Milterd(store.path, workers=2) as daemon:
        before = model_of(daemon.send(SPAM))
        daemon.run("model", "export", store.incoming)
        good = (store.incoming / "prob-spam.txt").read_text()
        (store.incoming / "prob-spam.txt").write_text(good + "0.5\n")
        (store.incoming / "ready").touch()
        daemon.wait_until(lambda: not (store.incoming / "ready").exists(), "the files to be looked at")
        assert "prob-spam.txt" in (store.incoming / "refused").read_text()
        assert model_of(daemon.send(SPAM)) == before

        (store.incoming / "prob-spam.txt").write_text(good, newline="\r\n")
        (store.incoming / "ready").touch()
        imported = daemon.wait_for_log("imported the probability files")[0].split()[-1]
        daemon.wait_for_log(f"using model {imported}", 2)
        reply = daemon.send(SPAM)

    assert model_of(reply) == imported
    assert score_of(reply) == file_score(store.path, SPAM)


@pytest.mark.parametrize("origin", ["watched", "elsewhere"])
def test_the_watch_sees_a_rename_from_inside_its_folder_and_from_outside(tmp_path, origin):
    for name in ("watched", "elsewhere"):
        (tmp_path / name).mkdir()
    changed = threading.Event()
    watch(tmp_path / "watched/current", changed.set)

    (tmp_path / origin / "new").symlink_to("anything")
    (tmp_path / origin / "new").rename(tmp_path / "watched/current")

    assert changed.wait(30)


def test_a_watch_that_cannot_start_is_only_a_warning(tmp_path, caplog):
    watch(tmp_path / "missing/current", lambda: None)

    assert "by polling instead" in caplog.text
