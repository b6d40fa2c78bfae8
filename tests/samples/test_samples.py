import time

import msgspec
import pytest
from sqlalchemy import update

from milterd.corrections.applying import take_back, undo
from milterd.errors import MilterdError
from milterd.mail.message import TOKENIZER_VERSION
from milterd.mail.outline import split_message
from milterd.mailboxes.folders import find_messages
from milterd.samples import samples
from milterd.samples.reports import SPAM_TRAP, Report, Reporter, Sample, is_sound, stored_outline
from tests.made_up import CASES, GTUBE, case, read_message
from tests.teaching import ADMIN, entries, teach

SPAM, HAM = case("00-base-spam").read_bytes(), case("00-base-ham").read_bytes()


def in_force(site):
    return [(entry.spam, entry.reporter) for entry in entries(site)]


def test_a_delivered_copy_is_the_same_sample(site):
    delivered = case("03").read_bytes()
    steps = [teach(site, True, SPAM), *(teach(site, label, delivered) for label in (True, False, None, None))]
    assert steps == [["learned"], ["unchanged"], ["moved"], ["forgotten"], ["unknown"]]
    assert entries(site) == []


def test_repeating_a_label_asks_for_no_build(site):
    teach(site, True, SPAM, SPAM)
    teach(site, True, SPAM, by="bob")
    with site.database.reading() as connection:
        assert samples.REVISION.get(connection) == 1


@pytest.mark.parametrize("labels", [(True, None), (True, None, False), (True, False), (None, True, True)])
@pytest.mark.parametrize("is_known", [False, True])
def test_reports_in_one_batch_do_what_they_would_do_singly(site, labels, is_known):
    teach(site, False, *[SPAM, HAM] * is_known)
    together = samples.record(site, [Report(Sample.of(split_message(SPAM)), label, ADMIN) for label in labels])
    assert together == [teach(site, label, HAM)[0] for label in labels]
    assert in_force(site) == ([] if labels[-1] is None else [(labels[-1], "root")] * 2)
    with site.database.reading() as connection:
        assert len(connection.execute(samples.contents.select()).all()) == len(in_force(site))


def test_a_copied_message_id_is_another_sample(site):
    assert teach(site, False, HAM) + teach(site, True, case("04").read_bytes()) == ["learned", "learned"]
    assert in_force(site) == [(False, "root"), (True, "root")]


def test_a_message_learned_from_an_mbox_is_known_as_a_file(site):
    teach(site, False, *(source.read() for source in find_messages(str(CASES / "14-from-line.mbox"))))
    assert teach(site, False, case("14").read_bytes(), HAM) == ["unchanged", "unchanged"]


def test_an_admin_outranks_a_user_who_outranks_a_trap(site):
    steps = [(True, SPAM_TRAP), (False, "Bob"), (True, SPAM_TRAP), (True, ADMIN), (False, "carol"), (None, "dave")]
    outcomes = [teach(site, label, SPAM, by=reporter)[0] for label, reporter in steps]
    assert outcomes == ["learned", "moved", "outranked", "moved", "outranked", "outranked"]
    assert in_force(site) == [(True, "root")]


def test_a_user_named_as_the_admin_is_still_a_user(site):
    teach(site, False, HAM)
    assert teach(site, True, HAM, by="root") == ["outranked"]
    assert undo(site, "root").labels == 1
    assert in_force(site) == [(False, "root")]


def test_training_on_a_folder_again_does_not_undo_a_correction(site):
    steps = [teach(site, spam, SPAM, bulk=bulk)[0] for spam, bulk in ((False, True), (True, False), (False, True))]
    assert steps == ["learned", "moved", "outranked"]
    assert in_force(site) == [(True, "root")]


def test_training_on_a_folder_does_not_undo_a_label_that_was_confirmed_singly(site):
    steps = [teach(site, spam, HAM, bulk=bulk)[0] for spam, bulk in ((False, True), (False, False), (True, True))]
    assert steps == ["learned", "unchanged", "outranked"]


def test_undo_restores_what_held_before(site):
    teach(site, False, HAM, by="alice")
    teach(site, True, HAM, SPAM, by="bob")
    assert undo(site, "bob").labels == 2
    assert in_force(site) == [(False, "alice")]


def test_undo_since_a_time_keeps_earlier_labels(site):
    teach(site, False, HAM, by="bob")
    since = time.time()
    teach(site, True, SPAM, by="bob")
    assert undo(site, "bob", since).labels == 1
    assert in_force(site) == [(False, "bob")]


def test_a_subject_that_no_database_could_hold_is_learned(site):
    assert teach(site, True, b"Subject: =?utf-8?Q?a=00b?= \xff\n\ntext") == ["learned"]


@pytest.mark.parametrize("tokenizer", [0, TOKENIZER_VERSION], ids=["outdated", "damaged"])
def test_a_reading_that_is_of_no_use_is_made_again(site, tokenizer):
    teach(site, True, case("08").read_bytes())
    with site.database.writing() as connection:
        connection.execute(update(samples.contents).values(tokenizer=tokenizer, reading=b"of no use now"))
        assert list(samples.messages(connection, samples.entries(connection))) == [
            read_message(case("08").read_bytes())
        ]


def test_a_sample_keeps_no_attachment():
    raw = (
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nhi\n--b\nContent-Type: application/pdf\n\nsecret\n--b--\n"
    )
    assert [part.body for part in stored_outline(Sample.of(split_message(raw)).outline).parts] == [b"hi\n", None]


def test_damage_to_an_outline_is_found_with_or_without_its_checksum():
    stored = Sample.of(split_message(SPAM)).outline
    for outline in (stored, stored[:-12]):
        assert is_sound(outline) and stored_outline(outline) == stored_outline(stored)
        assert not is_sound(outline[:-50] + bytes(50))
        assert not is_sound(bytes(20) + outline[20:])
    assert not is_sound(b"")


def test_gtube_is_never_a_sample():
    with pytest.raises(MilterdError, match="never learned"):
        Sample.of(split_message(GTUBE))


def test_a_users_rescue_outranks_a_folder_and_undoing_it_restores_the_folders_label(site):
    teach(site, True, HAM, bulk=True)
    before = entries(site)
    assert teach(site, False, HAM, by="bob") + teach(site, True, HAM, bulk=True) == ["moved", "outranked"]
    assert [(entry.spam, entry.bulk) for entry in entries(site)] == [(False, False)]
    undo(site, "bob")
    assert entries(site) == before


@pytest.mark.parametrize(("first", "second"), [(ADMIN, ADMIN), ("bob", "bob"), ("bob", "carol")])
@pytest.mark.parametrize(("label", "outcome"), [(False, "moved"), (None, "forgotten")])
def test_a_label_given_while_the_clock_ran_fast_can_be_changed(site, first, second, label, outcome):
    teach(site, True, SPAM, by=first)
    with site.database.writing() as connection:
        connection.execute(update(samples.labels).values(time=time.time() + 365 * 86400))
    assert teach(site, label, SPAM, by=second if label is False else first) == [outcome]


def test_a_report_that_waited_does_not_undo_a_later_one(site):
    waited = Report(Sample.of(split_message(SPAM)), False, Reporter.user("bob"))
    teach(site, True, SPAM, by="bob")
    assert samples.record(site, [waited]) == ["outranked"]


def test_a_confirmation_is_taken_back_exactly(site):
    teach(site, False, SPAM)
    before = entries(site)
    samples.record(site, [Report(Sample.of(split_message(raw)), True, ADMIN, origin="confirm") for raw in (SPAM, HAM)])
    assert in_force(site) == [(True, "root")] * 2

    assert take_back(site, ["confirm"]) == 2
    assert entries(site) == before


@pytest.mark.parametrize("also_under_todays_identity", [False, True])
def test_a_sample_whose_identity_has_changed_is_recognised(site, also_under_todays_identity):
    sample = Sample.of(split_message(SPAM))
    reports = [Report(msgspec.structs.replace(sample, identity="old"), True, ADMIN)]
    samples.record(site, reports + [Report(sample, False, Reporter.user("bob"))] * also_under_todays_identity)
    with site.database.writing() as connection:
        connection.execute(update(samples.contents).values(tokenizer=2))

    assert teach(site, True, SPAM) == ["unchanged"]
    assert [(entry.identity, entry.spam) for entry in entries(site)] == [(sample.identity, True)]


def test_a_sample_that_cannot_be_read_again_does_not_stop_the_others(site):
    teach(site, True, SPAM, HAM)
    with site.database.writing() as connection:
        connection.execute(update(samples.contents).values(tokenizer=2))
        first = samples.contents.c.identity == entries(site)[0].identity
        connection.execute(update(samples.contents).where(first).values(outline=b"damaged"))
    samples.read_again(site)
    with site.database.reading() as connection:
        texts = [message.text for message in samples.messages(connection, samples.entries(connection))]
    assert texts == ["", read_message(HAM).text]
