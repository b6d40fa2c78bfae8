"""Training from paths: several paths for an option, the check of folders, and taking a run back."""

import pytest

from milterd.models import switching
from milterd.models.manifests import current_manifest
from tests import made_up
from tests.rigs.daemon import json_lines
from tests.samples.support import Trainer, labelled, mail
from tests.teaching import verdicts


def write(folder, messages):
    for part in ("cur", "new"):
        (folder / part).mkdir(parents=True)
    for number, raw in enumerate(messages):
        (folder / "cur" / f"{1700000000 + number}.a").write_bytes(raw)
    return folder


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


@pytest.fixture
def trained(trainer, tmp_path):
    trainer.run(
        "--spam", write(tmp_path / "spam", mail(True, 0, 60)), "--ham", write(tmp_path / "ham", mail(False, 0, 60))
    )
    return trainer


def test_an_option_takes_every_path_of_a_pattern_and_an_empty_folder_is_no_error(trainer, tmp_path):
    inboxes = [write(tmp_path / str(user), mail(False, user, 1)) for user in range(3)]
    junk = [write(inbox / ".Junk", mail(True, user, min(user, 1))) for user, inbox in enumerate(inboxes)]
    trainer.run("--spam", *junk, f"--ham={inboxes[0]}", *inboxes[1:])
    assert trainer.learned() == labelled(True, mail(True, 1, 2)) | labelled(False, mail(False, 0, 3))


def test_a_ham_folder_that_is_mostly_spam_is_left_out_unless_it_is_named(trained, tmp_path):
    maildir = write(tmp_path / "Maildir", mail(False, 100, 5))
    write(maildir / ".Allotment", mail(False, 110, 8))
    write(maildir / ".Ugh", mail(True, 100, 8))

    assert "Maildir/.Ugh: 100% of it looks like spam" in trained.run("--ham", maildir).stderr
    assert len(trained.learned()) == 133
    assert json_lines(trained.run("--ham", maildir / ".Ugh", "--dry-run", "--json").stdout)[0]["use"] == "ham"


def test_a_dry_run_changes_nothing(trained, tmp_path):
    before = trained.learned(), current_manifest(trained.site.store)
    assert "0 spam and 2 ham" in trained.run("--dry-run", "--ham", write(tmp_path / "more", mail(False, 70, 2))).stdout
    assert (trained.learned(), current_manifest(trained.site.store)) == before


def test_undo_gives_exactly_the_earlier_samples_and_scores(trained, tmp_path):
    probes = [made_up.message(spam, 500) for spam in (True, False)]
    before = trained.learned(), verdicts(trained.site, *probes)
    wrong = write(tmp_path / "wrong", mail(False, 55, 10))
    trained.run("--spam", wrong, "--model", "textbook")
    trained.run("--spam", wrong)

    assert "with 10 labels" in trained.run("--undo").stdout
    assert (trained.learned(), verdicts(trained.site, *probes)) == before


def test_undoing_the_first_training_leaves_no_model(trained):
    trained.run("--undo", "--since", "1h")
    assert (trained.learned(), current_manifest(trained.site.store)) == ({}, None)
    trained.run("--undo", error="no training to take back")


def test_undo_restores_a_rollback_that_the_training_lifted(trained, tmp_path):
    pinned = switching.roll_back(trained.site, current_manifest(trained.site.store).id)
    trained.run("--ham", write(tmp_path / "more", mail(False, 70, 2)))
    trained.run("--undo")
    assert [manifest.id for manifest, state in switching.generations(trained.site) if state == "pinned"] == [pinned]


def test_a_training_that_ruins_the_model_fails_and_leaves_the_good_one(trained, tmp_path):
    before = current_manifest(trained.site.store).id
    spam = [raw.replace(b"up-%d" % number, b"up-10") for number, raw in enumerate(mail(True, 100, 400), 100)]
    trained.run("--ham", write(tmp_path / "wrong", spam), error="train --undo")
    assert current_manifest(trained.site.store).id == before
