import json
import random
import time
from collections import Counter

import pytest

from milterd.decisions import PROBE_QUEUE_ID, history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.corrected import note_correction
from milterd.decisions.records import Outcome
from milterd.decisions.report import Comparison, read_report
from milterd.mail.addresses import WHOLE_SITE, Scope
from tests import made_up
from tests.decisions.support import record
from tests.rigs.daemon import run_milterd
from tests.rigs.mail import is_tagged
from tests.spamd.site import SpamdSite, request

PASS, HOLD = Outcome("pass", "", 0.5), Outcome("hold", "", 9.0)
ANN, BOB, CY = "ann@a.example", "bob@a.example", "cy@b.example"


def report(site, *names, since=0):
    with site.database.reading() as connection:
        return read_report(connection, since, Scope.of(names) if names else WHOLE_SITE)


def correct(site, about, spam, *recipients, by="someone"):
    with site.database.writing() as connection:
        note_correction(connection, about.reference, recipients, by, spam)


def test_the_figures_are_those_of_a_week_with_known_mistakes(site):
    chance, known, said = random.Random(1), Counter(), []
    week = [record(9999, days_ago=9), record(9998, action="skip", score=9.0), record(9997, queue_id=PROBE_QUEUE_ID)]
    for number in range(3000):
        is_spam, is_wrong, to = chance.random() < 0.4, chance.random() < 0.05, chance.choice((ANN, BOB, CY))
        verdict = {} if is_spam != is_wrong else {"action": "pass", "score": 0.5}
        week.append(record(number, days_ago=chance.uniform(0, 6.9), recipients=[to], **verdict))
        known.update((name, is_spam, is_wrong) for name in ("", to[to.index("@") :]))
        if is_wrong or number % 50 == 0:  # Some people also agree with the filter.
            said.append((week[-1].reference, [to], to, is_spam))
    history.add_records(site, week)
    with site.database.writing() as connection:
        for word in (*said, (week[0].reference, (), "root", False)):
            note_correction(connection, *word)

    for name in ("", "@b.example"):
        found = report(site, *filter(None, [name]), since=time.time() - 7 * 86400)
        for mistakes, is_spam in ((found.missed_spam, True), (found.flagged_good_mail, False)):
            wrong, of = known[name, is_spam, True], known[name, is_spam, True] + known[name, is_spam, False]
            assert (mistakes.messages, mistakes.of, mistakes.rate) == (wrong, of, wrong / of)
        assert found.spam_by_reason == {"content": known[name, True, False] + known[name, False, True]}
        assert found.messages - found.judged == (name == "") and found.other_filter is None


@pytest.mark.parametrize(
    ("names", "actions"),
    [
        ((), {"hold": 1}),
        ((ANN,), {"pass": 1}),
        ((ANN, CY), {"pass": 1}),
        ((ANN, BOB), {"hold": 1}),
        (("@a.example", "@b.example", ANN), {"hold": 1}),
        (("bob+sales@a.example",), {}),
        (("@example",), {}),
    ],
)
def test_a_message_counts_once_under_its_strictest_outcome_in_the_scope(site, names, actions):
    history.add_records(site, [record(1, recipients=[ANN, BOB, CY], action="pass", outcomes=[PASS, HOLD, PASS])])
    assert report(site, *names).actions == actions


def test_a_mistake_belongs_to_the_recipient_counts_once_and_goes_by_the_latest_word(site):
    mixed = record(1, recipients=[ANN, BOB, CY], outcomes=[PASS, HOLD, PASS])
    history.add_records(site, [mixed])

    def mistakes(*names):
        found = report(site, *names)
        return found.missed_spam.messages, found.flagged_good_mail.messages

    correct(site, mixed, False, BOB, by=CY)
    assert (mistakes("@a.example"), mistakes("@b.example")) == ((0, 1), (0, 0))
    correct(site, mixed, True, by="root")
    assert mistakes() == mistakes(CY) == (1, 0)
    correct(site, mixed, None, by="root")
    assert mistakes() == (0, 1)
    correct(site, mixed, None, by=CY)
    assert mistakes() == (0, 0)


def test_spam_goes_by_the_reason_without_which_it_would_have_passed(site):
    reasons = [("blocked", 4.0), ("blocked", 0.0), ("blocklist", 1.0), ("program", 7.5)]
    history.add_records(site, [record(n, adjustments=(Adjustment(*reason),)) for n, reason in enumerate(reasons)])
    assert report(site).spam_by_reason == {"content": 2, "blocked": 1, "program": 1}


@pytest.mark.parametrize("field", ["other_filter", "previous_filter"])
def test_another_filter_is_compared_beside_milterd_or_before_it(site, field):
    passed, lifted = (
        {"action": "pass", "score": 0.5},
        {"score": 5.0, "adjustments": (Adjustment("previous-filter", 4.5),)},
    )
    kinds = [
        (True, {}),
        *[(False, {})] * 2,
        *[(True, passed if field == "other_filter" else lifted)] * 3,
        (False, passed),
    ]
    records = [record(number, **{field: other}, **ours) for number, (other, ours) in enumerate(kinds)]
    history.add_records(site, records)
    for number, spam in ((0, False), (1, False), (3, False), (4, False), (6, True)):
        correct(site, records[number], spam)

    assert report(site).other_filter == Comparison(1, 2, 3, 1, sided_with_milterd=2, sided_with_other=1)


def test_the_command_gives_rates_and_says_what_it_cannot_know(site, tmp_path):
    records = [record(number, days_ago=number, action="pass", score=0.1, other_filter=False) for number in range(4)]
    history.add_records(site, [*records, record(5)])
    correct(site, records[0], True)
    (config := tmp_path / "settings").write_text(
        json.dumps({"store": site.config.store, "database": site.config.database})
    )

    text = " ".join(run_milterd("report", "--config", config).stdout.split())
    assert "spam missed 1 of 2 (50.00%)" in text and "nobody reported" in text and "both called good 4" in text
    found = json.loads(
        run_milterd("report", "--config", config, "--since", "36h", "--for", "@Example.com", "--json").stdout
    )
    assert found["actions"] == {"pass": 2, "tag": 1}
    assert "in the future" in run_milterd("report", "--config", config, "--since", "2999-01-01", check=False).stderr


def test_the_figures_follow_real_mail_and_users_moves(trained_store):
    """Every seventh message is not what its words suggest, and its recipient moves it."""
    known = Counter()
    with SpamdSite(trained_store) as daemon:
        moves = []
        for number in range(140):
            looks_spam, is_wrong, user = number % 3 == 0, number % 7 == 0, (ANN, BOB, CY)[number % 4 % 3]
            raw = made_up.message(looks_spam, 5000 + number)
            reply = daemon.send(raw, recipients=[user])
            assert is_tagged(reply) == looks_spam
            known[looks_spam != is_wrong, is_wrong] += 1
            if is_wrong:
                moves.append((f"X-Milterd: {reply.header('X-Milterd')}\n".encode() + raw, not looks_spam, user))
        for raw, is_spam, user in moves:
            said = f"Message-class: {'spam' if is_spam else 'ham'}"
            assert b"DidSet" in daemon.ask(request("TELL", raw, said, "Set: local", f"User: {user}"))
        daemon.labels()
        found = json.loads(daemon.run("report", "--since", "7d", "--json").stdout)

    for name, is_spam in (("missed_spam", True), ("flagged_good_mail", False)):
        wrong = known[is_spam, True]
        assert (found[name]["messages"], found[name]["of"]) == (wrong, wrong + known[is_spam, False])
