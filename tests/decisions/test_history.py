import alembic.command
import alembic.config
import msgspec
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from milterd.config import DecisionsConfig
from milterd.decisions import corrected, history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.counts import counts
from milterd.decisions.records import DECISION_OUTBOX, Delivery, Outcome, Record
from milterd.mail.addresses import WHOLE_SITE, Scope
from tests.decisions.support import record


def found(site, term, limit=10):
    return [record.queue_id for record in history.trace(site, term, limit)]


def test_a_decision_is_found_by_each_of_its_terms(site):
    wanted = record(1, days_ago=5)
    history.add_records(site, [wanted, record(2)])
    for term in (
        "q1",
        "FROM1@example.net",
        "to1@example.com",
        "author1@example.net",
        "<id1@example.net>",
        wanted.reference,
    ):
        assert found(site, term) == ["Q1"]
    assert found(site, "%") == found(site, "' or 1=1 --\0") == []


def test_a_decision_is_found_by_a_whole_domain_and_by_an_address_without_its_extension(site):
    history.add_records(site, [record(1, recipients=["Ann+shop@Branch.example"]), record(2)])

    for term in ("@branch.example", "ann@branch.example", "ann+shop@branch.example"):
        assert found(site, term) == ["Q1"]
    assert found(site, "@example.net") == ["Q2", "Q1"]
    assert found(site, "@example") == found(site, "ann+other@branch.example") == []


def test_the_newest_come_first_up_to_the_limit(site):
    history.add_records(site, [record(number, days_ago=number) for number in range(8)])
    assert found(site, "bob@example.com", 4) == ["Q0", "Q1", "Q2", "Q3"]


def test_records_handed_over_twice_count_once(site):
    batch = [record(1), record(2, action="pass", score=0.4, other_filter=True)]
    for _ in range(2):
        DECISION_OUTBOX.put(site.store, batch)
        history.hand_over_records(site)
    with site.database.reading() as connection:
        assert counts(connection) == {("pass", "", "spam", 0): 1, ("tag", "content", "", 7): 1}
        assert history.disagreements(connection, 10) == batch[1:]


def test_the_log_is_bounded_by_age_and_by_number(site):
    history.add_records(site, [record(number, days_ago=days) for number, days in enumerate((0, 1, 2, 40))])
    history.prune(site)
    assert found(site, "bob@example.com") == ["Q0", "Q1", "Q2"]

    site.config = replace(site.config, decisions=DecisionsConfig(max_entries=2))
    history.prune(site)
    assert found(site, "bob@example.com") == ["Q0", "Q1"]
    with site.database.reading() as connection:
        assert len(connection.execute(history.keys.select()).all()) == 2 * 9


@pytest.mark.parametrize(
    ("stored", "term"),
    [
        ({"client": "2001:db8::1"}, "[IPv6:2001:DB8:0::1]"),
        ({"client": "::ffff:198.51.100.7"}, "198.51.100.7"),
        ({"origin": "198.51.100.7"}, "198.51.100.7"),
        ({"login": "Wes"}, "wes"),
        ({"recipients": ["ann@xn--bcher-kva.example"]}, "Ann@Bücher.example"),
        ({"recipients": ["ann@bücher.example"]}, "@xn--bcher-kva.example"),
        ({"recipients": ["@relay:b\\ob(c)@x.example"]}, "bob@x.example"),
        ({"message_id": "a(b):c@x.example"}, "<a(b):c@x.example>"),
    ],
)
def test_a_client_or_an_address_is_found_in_any_spelling(site, stored, term):
    history.add_records(site, [record(1, **stored), record(2)])
    assert found(site, term) == ["Q1"]


def test_an_upgrade_finds_and_counts_the_stored_decisions_and_keeps_older_counts(site, monkeypatch):
    monkeypatch.setattr(history, "_AT_ONCE", 2)
    old = [record(number, days_ago=1, recipients=["Bob+sales@bücher.example"]) for number in range(5)]
    hour = int(old[0].time) // 3600
    with site.database.connect() as connection:
        settings = alembic.config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "milterd.storage:migrations")
        alembic.command.upgrade(settings, "0003")
        for hours_back, messages in ((1, 3), (0, 5)):
            connection.execute(
                sa.text(f"INSERT INTO decision_counts VALUES ({hour - hours_back}, 'tag', 7, '', {messages})")
            )
        for one in old:
            stored = msgspec.msgpack.encode(msgspec.structs.astuple(one)[:14])
            connection.execute(history.decisions.insert().values((int(one.reference, 16), False, stored)))
        connection.commit()
    DECISION_OUTBOX.put(site.store, [record(5, days_ago=1.0001, recipients=["bob+sales@bücher.example"]), record(6)])

    assert len(found(site, "@xn--bcher-kva.example")) == 6
    with site.database.reading() as connection:
        assert counts(connection) == {("tag", "content", "", 7): 3 + 5 + 2}
        assert counts(connection, scope=Scope.of(["bob+sales@bücher.example"])).total() == 6
        assert counts(connection, scope=Scope.of(["bob@bücher.example"])).total() == 0


def test_erasing_a_user_leaves_only_what_is_about_other_people(site):
    blocked = Outcome("tag", "", 5.0, adjustments=(Adjustment("blocked", 5.0, recipient="ann@x.example"),))
    shared = record(1, recipients=["ann@x.example", "cy@x.example"], outcomes=[blocked, Outcome("pass", "", 0.0)])
    own = [record(2, recipients=["Ann+shop@x.example"]), record(3, sender="ann@x.example")]
    history.add_records(site, [replace(shared, adjustments=blocked.adjustments), *own, record(4)])

    with site.database.writing() as connection:
        corrected.note_correction(connection, shared.reference, ["ann@x.example"], "ann@x.example", False)
        assert history.erase_decisions(connection, "Ann@x.example") == 3
        tables = (history.decisions, history.counts.table, corrected.table)
        assert "ann" not in str([connection.execute(table.select()).all() for table in tables]).lower()
    assert found(site, "cy@x.example") == ["Q1"] and found(site, "bob@example.com") == ["Q4"]


@pytest.mark.parametrize("batches", [[[0, 1, 2]], [[0], [1], [2], [0, 1]], [[2], [1], [0]]])
def test_what_mailboxes_decide_at_delivery_joins_the_decision_in_any_order(site, batches):
    decision, passed = record(1, recipients=["team@x.example", "cy@x.example"]), Outcome("pass", "", 0.0)
    answers = [Delivery("ann@x.example", "team@x.example", passed), Delivery("cy@x.example", "cy@x.example", passed)]
    records = [decision, *(Record.bare(decision.reference, answer) for answer in answers)]
    for batch in batches:
        history.add_records(site, [records[at] for at in batch])

    (stored,) = history.trace(site, "ann@x.example", 10)
    assert stored.queue_id == "Q1" and list(stored.final_outcomes().values()) == [passed] * 3
    with site.database.writing() as connection:
        for scope in (WHOLE_SITE, Scope.of(["ann@x.example"]), Scope.of(["ann@x.example", "team@x.example"])):
            assert counts(connection, scope=scope) == {("pass", "", "", 0): 1}
        history.erase_decisions(connection, "ann@x.example")
        assert b"ann" not in connection.scalar(sa.select(history.decisions.c.record))
