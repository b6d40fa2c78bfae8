import time

import alembic.command
import alembic.config
from msgspec.structs import replace

from milterd.config import DecisionsConfig
from milterd.decisions import history
from milterd.decisions.counts import counts
from milterd.decisions.records import DECISION_OUTBOX, RANDOM_BITS, Outcome, Record
from milterd.mail.addresses import WHOLE_SITE, Scope


def record(number, days_ago=0.0, **changes):
    reference = f"{int((time.time() - days_ago * 86400) * 1000) << RANDOM_BITS | number:016x}"
    envelope = (f"Q{number}", "192.0.2.1", f"from{number}@example.net", ["Bob@example.com", f"to{number}@example.com"])
    made = Record(
        reference, "mx", *envelope, f"author{number}@example.net", f"id{number}@example.net", "tag", "", 7.5, "m", 0.001
    )
    return replace(made, **changes)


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
        assert sorted(count[1:] for count in counts(connection)) == [
            ("pass", 0, "spam", 1),
            ("tag", 7, "", 1),
        ]
    assert history.compare_filters(site, 10) == (0, 0, 1, 0, batch[1:])


def test_the_log_is_bounded_by_age_and_by_number(site):
    history.add_records(site, [record(number, days_ago=days) for number, days in enumerate((0, 1, 2, 40))])
    history.prune(site)
    assert found(site, "bob@example.com") == ["Q0", "Q1", "Q2"]

    site.config = replace(site.config, decisions=DecisionsConfig(max_entries=2))
    history.prune(site)
    assert found(site, "bob@example.com") == ["Q0", "Q1"]
    with site.database.reading() as connection:
        assert len(connection.execute(history.keys.select()).all()) == 2 * 8


def test_the_hourly_counts_of_an_older_schema_are_kept(site):
    with site.database.connect() as connection:
        settings = alembic.config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "milterd.storage:migrations")
        alembic.command.upgrade(settings, "0005")
        connection.exec_driver_sql("INSERT INTO decision_counts VALUES (499000, 'tag', 7, 'ham', 3)")
        connection.commit()
    with site.database.reading() as connection:
        assert counts(connection) == [(499000 * 3600, "tag", 7, "ham", 3)]


def test_a_scope_counts_only_its_own_recipients_outcomes(site):
    both = ["Ann+x@a.example", "bob@b.example"]
    history.add_records(
        site, [record(1, recipients=both, outcomes=[Outcome("hold", "", 9.0), Outcome("tag", "", 7.5)])]
    )
    history.add_records(site, [record(2, recipients=["cy@a.example", "di@a.example"])])

    def actions(*scope):
        with site.database.reading() as connection:
            return sorted(
                action
                for count in counts(connection, 0, Scope.of(scope) if scope else WHOLE_SITE)
                for action in [count.action] * count.messages
            )

    assert actions() == ["tag", "tag"]
    assert actions("ann@a.example") == ["hold"]
    assert actions("@a.example") == actions("@a.example", "ann@a.example") == ["hold", "tag"]
    assert actions("@example") == []
