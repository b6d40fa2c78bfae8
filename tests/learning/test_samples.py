import time

import pytest
from sqlalchemy import update

from milterd.errors import MilterdError
from milterd.learning import samples
from milterd.learning.reports import SPAM_TRAP, Report, Reporter, Sample, leave_report, stored_outline
from milterd.mail.outline import split_message
from milterd.mailboxes.folders import find_messages
from tests.made_up import CASES, GTUBE, case, read_message
from tests.teaching import ADMIN, entries, teach

SPAM, HAM = case("00-base-spam").read_bytes(), case("00-base-ham").read_bytes()


def in_force(database):
    return [(entry.spam, entry.reporter) for entry in entries(database)]


def test_a_delivered_copy_is_the_same_sample(database):
    delivered = case("03").read_bytes()
    steps = [teach(database, True, SPAM), *(teach(database, label, delivered) for label in (True, False, None, None))]
    assert steps == [["learned"], ["unchanged"], ["moved"], ["forgotten"], ["unknown"]]
    assert entries(database) == []


def test_repeating_a_label_asks_for_no_build(database):
    teach(database, True, SPAM, SPAM)
    teach(database, True, SPAM, by="bob")
    with database.reading() as connection:
        assert samples.REVISION.get(connection) == 1


def test_a_copied_message_id_is_another_sample(database):
    assert teach(database, False, HAM) + teach(database, True, case("04").read_bytes()) == ["learned", "learned"]
    assert in_force(database) == [(False, "root"), (True, "root")]


def test_a_message_learned_from_an_mbox_is_known_as_a_file(database):
    teach(database, False, *(source.read() for source in find_messages(str(CASES / "14-from-line.mbox"))))
    assert teach(database, False, case("14").read_bytes(), HAM) == ["unchanged", "unchanged"]


def test_an_admin_outranks_a_user_who_outranks_a_trap(database):
    steps = [(True, SPAM_TRAP), (False, "Bob"), (True, SPAM_TRAP), (True, ADMIN), (False, "carol"), (None, "dave")]
    outcomes = [teach(database, label, SPAM, by=reporter)[0] for label, reporter in steps]
    assert outcomes == ["learned", "moved", "outranked", "moved", "outranked", "outranked"]
    assert in_force(database) == [(True, "root")]


def test_a_user_named_as_the_admin_is_still_a_user(database):
    teach(database, False, HAM)
    assert teach(database, True, HAM, by="root") == ["outranked"]
    assert samples.undo(database, "root") == 1
    assert in_force(database) == [(False, "root")]


def test_training_on_a_folder_again_does_not_undo_a_correction(database):
    steps = [teach(database, spam, SPAM, bulk=bulk)[0] for spam, bulk in ((False, True), (True, False), (False, True))]
    assert steps == ["learned", "moved", "outranked"]
    assert in_force(database) == [(True, "root")]


def test_training_on_a_folder_does_not_undo_a_label_that_was_confirmed_singly(database):
    steps = [teach(database, spam, HAM, bulk=bulk)[0] for spam, bulk in ((False, True), (False, False), (True, True))]
    assert steps == ["learned", "unchanged", "outranked"]


def test_a_report_on_mail_trained_in_bulk_is_a_correction(database):
    teach(database, False, HAM, SPAM, bulk=True)
    teach(database, True, SPAM, by="bob")
    with database.reading() as connection:
        assert [spam for _, spam in samples.corrections(connection, 0)] == [True]


def test_undo_restores_what_held_before(database):
    teach(database, False, HAM, by="alice")
    teach(database, True, HAM, SPAM, by="bob")
    assert samples.undo(database, "bob") == 2
    assert in_force(database) == [(False, "alice")]


def test_undo_since_a_time_keeps_earlier_labels(database):
    teach(database, False, HAM, by="bob")
    since = time.time()
    teach(database, True, SPAM, by="bob")
    assert samples.undo(database, "bob", since) == 1
    assert in_force(database) == [(False, "bob")]


def test_a_report_left_on_disk_is_handed_over_once(database):
    leave_report(database.store, Report(Sample.of(split_message(SPAM)), True, Reporter.user("o'; drop table--")))
    samples.hand_over_reports(database)
    samples.hand_over_reports(database)
    assert in_force(database) == [(True, "o'; drop table--")]


def test_a_subject_that_no_database_could_hold_is_learned(database):
    assert teach(database, True, b"Subject: =?utf-8?Q?a=00b?= \xff\n\ntext") == ["learned"]


def test_a_new_tokenizer_reads_the_stored_mail_again(database):
    teach(database, True, case("08").read_bytes())
    with database.writing() as connection:
        connection.execute(update(samples.contents).values(tokenizer=0, reading=b"of no use now"))
        assert list(samples.messages(connection, samples.entries(connection))) == [
            read_message(case("08").read_bytes())
        ]


def test_a_sample_keeps_no_attachment():
    raw = (
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nhi\n--b\nContent-Type: application/pdf\n\nsecret\n--b--\n"
    )
    assert [part.body for part in stored_outline(Sample.of(split_message(raw)).outline).parts] == [b"hi\n", None]


def test_gtube_is_never_a_sample():
    with pytest.raises(MilterdError, match="never learned"):
        Sample.of(split_message(GTUBE))
