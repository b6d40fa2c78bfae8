"""`senders erase` leaves nothing of one user, and all of the others."""

import pytest

from milterd.corrections.correction import CORRECTION_OUTBOX, Way
from milterd.decisions import history
from milterd.erasing import erase_user
from milterd.errors import MilterdError
from milterd.mail.outline import split_message
from milterd.models import trainer
from milterd.models.manifests import generation_ids
from milterd.quarantine import digest_faults
from milterd.quarantine.spool import HeldEnvelope, hold
from milterd.samples import samples
from milterd.samples.reports import MAIL_SERVER, Report, Sample
from milterd.senders.activity import ACTIVITY_OUTBOX, Activity, Sent
from tests.corrections.office import ANN, BOB, Office, X
from tests.rigs.daemon import run_milterd
from tests.teaching import entries


def fill(office, user):
    site, name = office.site, user.partition("@")[0]
    office.move(office.deliver(f"{name}s-shopping@example.test"), False, user)
    CORRECTION_OUTBOX.put(site.store, office.correction(office.deliver(user, author="y@far.example"), True, user))
    private = f"From: doctor@far.example\nSubject: results\n\nThe secret of {name}.\n".encode()
    samples.record(site, [Report(Sample.of(split_message(private), owner=name), False, MAIL_SERVER)], bulk=True)
    ACTIVITY_OUTBOX.put(site.store, Activity([Sent(user, [X], "id@example.test", True)]))
    reference = office.deliver(user, action="hold").split()[1].removeprefix(b"ref=").decode()
    facts = {"host": "h", "queue_id": "Q", "client_address": "", "client_name": "", "sender": X, "sender_options": []}
    held = HeldEnvelope(id=reference, recipients={user: []}, score=9.0, model="model", **facts)
    hold(site.store, site.config.quarantine, held, [private], len(private))
    with site.database.writing() as connection:
        digest_faults.note_answers(connection, {user: "550 no such user"})


def test_all_of_a_users_data_goes_and_no_one_elses(site):
    office = Office(site)
    for user in (ANN, BOB):
        fill(office, user)
        office.move(office.deliver(BOB, more=f"Delivered-To: {BOB}\n"), False, user, Way.APPEND)
    earlier = trainer.train(site, "weighted").id

    assert erase_user(site, "Ann@Example.test") == (3, 2, 2, 2, 1, ["anns-shopping@example.test"], "")
    assert erase_user(site, ANN) == (0, 0, 0, 0, 0, [], "")
    assert (len(entries(site)), [BOB in rule for rule in office.rules]) == (3, [True, True])
    assert [len(history.trace(site, user, 9)) > 0 for user in (ANN, BOB)] == [False, True]
    assert [name != earlier for name in generation_ids(site.store)] == [True]
    on_disk = b"".join(path.read_bytes() for path in site.store.path.rglob("*") if path.is_file())
    assert (b"secret of ann" in on_disk, ANN.encode() in on_disk) == (False, False)
    assert site.database.shared or b"secret of bob" in on_disk


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_the_command_says_what_it_did_and_takes_one_user_at_a_time(site):
    fill(Office(site), ANN)
    said = run_milterd("senders", "erase", ANN, "--store", site.store.path).stdout
    assert "3 samples, 2 rules, 2 sent-mail records, 2 decisions, 1 held message." in said
    for name in ("ann", "@example.test", "<@example.test>"):
        with pytest.raises(MilterdError, match=r"write user@domain$"):
            erase_user(site, name)
