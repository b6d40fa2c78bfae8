"""Each recipient's copy has its own state, and a reviewer sees and decides only the copies in their scope."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from milterd.decisions.records import new_reference
from milterd.errors import MilterdError
from milterd.quarantine import queries, review, undoing
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.kinds import kinds
from milterd.quarantine.queries import Selection
from milterd.quarantine.review import UNDO_SECONDS, act, undo
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter
from milterd.samples.reports import Rank
from milterd.senders.rules import list_rules
from milterd.storage.files import finished_files
from tests import made_up
from tests.quarantine.support import ADMIN, DAY, decide, entry_of, labels, listed, open_site, put, states

ANN, BOB, CY = "ann@example.test", "bob@example.test", "cy@other.test"


@pytest.fixture
def one_site(tmp_path, listener):
    """A site on SQLite alone, for what no SQL decides."""
    return open_site(tmp_path, listener=listener)


def test_a_filter_by_recipient_acts_on_that_copy_alone(site, listener):
    held_id = put(site, to=["Ann+shop@Example.test", BOB, CY], delivered_to=["dan@example.test"])

    decide(site, "release", recipient=ANN)
    decide(site, "delete", recipient="@other.test")

    assert [mail.recipients for mail in listener.received] == [["RCPT TO:<Ann+shop@Example.test>"]]
    assert states(site, held_id) == {"Ann+shop": "released", "bob": "held", "cy": "deleted", "dan": "delivered"}
    assert [listed(site, state=state) for state in ("held", "released", "deleted")] == [[held_id]] * 3
    assert listed(site, recipient=ANN) == listed(site, recipient="dan@example.test") == []
    (again,) = decide(site, "release", held_id, recipient=CY)
    assert (again.ok, again.note, len(listener.received)) == (False, "already deleted by ann", 1)

    decide(site, "release", held_id)
    assert listener.received[1].recipients == [f"RCPT TO:<{BOB}>"]
    assert finished_files(site.store.held_indexed) == []


def test_a_reviewer_neither_finds_nor_decides_what_is_outside_their_scope(site, listener):
    shared, others = put(site, to=[BOB, CY], delivered_to=[ANN]), put(site, to=[ANN])
    for reviewer in (Reviewer.recipient("Cy+x@other.test"), Reviewer.limited("it", ["@Other.test"])):
        assert listed(site, reviewer) == [shared]
        for wanted in ({"search": BOB}, {"search": "bob"}, {"search": "@example.test"}, {"recipient": BOB}):
            assert listed(site, reviewer, **wanted) == []
        entry = queries.get(site, reviewer, shared)
        assert "@example.test" not in repr((entry.copies, entry.chosen, queries.read(site, entry)[0].everyone))
        with pytest.raises(queries.UnknownMessage):
            queries.get(site, reviewer, others)
        assert [result.ok for result in decide(site, "delete", others, reviewer=reviewer)] == [False]
        assert queries.totals(site, reviewer, 0).held == 1
    assert listed(site, Reviewer.limited("nobody", [])) == []

    decide(site, "release", reviewer=Reviewer.recipient(CY))

    assert states(site, shared) == {"bob": "held", "cy": "released", "ann": "delivered"}
    assert labels(site) == [(False, Rank.USER, CY)]
    assert [queries.totals(site, Reviewer.recipient(to), 0).fates["released"] for to in (CY, BOB)] == [1, 0]


def test_a_search_for_an_address_is_exact_and_means_that_recipients_copy(site):
    both = put(site, made_up.compose("x@example.net", f"Invoice for {ANN}.", "x"), to=[BOB, "ann+a@example.test"])
    put(site, to=["joann@example.test", f"{ANN}.org"], sender="o'ann@example.test")
    from_ann = put(site, to=[BOB, CY], sender="Ann+b@example.test")

    found = queries.find(site, ADMIN, Filter(search=f"<{ANN}>"))

    assert {entry.id: entry.chosen for entry in found} == {both: ["ann+a@example.test"], from_ann: [BOB, CY]}
    decide(site, "delete", both, search=ANN)
    assert listed(site, search=ANN) == [from_ann]
    assert [result.changed for result in decide(site, "delete", both, search=ANN)] == [False]
    assert states(site, both) == {"bob": "held", "ann+a": "deleted"}


def test_a_pasted_subject_is_found_however_long(site):
    subject = " ".join(f"w{number}" for number in range(200)) + " (50%) it's_@ me@x.example,"
    held_id, _ = put(site, made_up.compose("x@example.net", subject, "x")), put(site)
    assert listed(site, search=subject) == listed(site, search=f"{subject} user@example.test") == [held_id]


def test_all_that_match_spares_what_was_unticked_or_came_later(one_site):
    ids = [put(one_site, age=60) for _ in range(4)]
    shown, later = Filter(up_to=new_reference()), put(one_site, age=-60)
    spared = Selection(everything=True, except_ids=ids[:1], except_families=[ids[1]], wanted=shown)

    assert [result.id for result in act(one_site, ADMIN, "delete", spared).results] == ids[2:]
    assert listed(one_site) == [*ids[:2], later]
    again = act(one_site, Reviewer.admin("bob"), "delete", spared).results
    assert [(result.changed, result.note) for result in again] == [(False, "already deleted by ann")] * 2


def test_paging_skips_nothing_when_mail_is_dealt_with(site):
    ids = [put(site, score=8.0 + number // 2) for number in range(7)]
    first = queries.page(site, ADMIN, Filter(), size=3)
    decide(site, "delete", *ids[1:3])

    second = queries.page(site, ADMIN, Filter(), size=3, after=first.next)

    assert [row.entry.id for row in second.rows] == ids[3:6]
    assert (second.total, second.skipped, second.previous) == (5, 1, "")
    assert queries.page(site, ADMIN, Filter(), size=3, after=second.next).next is None
    pinned = queries.page(site, ADMIN, Filter(), size=3, through=first.rows[-1].cursor)
    assert [row.entry.id for row in pinned.rows] == ids[:1]


def test_history_is_in_the_order_in_which_mail_was_dealt_with(site):
    old, new = put(site, age=DAY), put(site)
    for held_id in (new, old):
        decide(site, "delete", held_id)

    first = queries.page(site, ADMIN, Filter(state="deleted"), "closed", size=1)
    second = queries.page(site, ADMIN, Filter(state="deleted"), "closed", size=1, after=first.next)

    assert [page.rows[0].entry.id for page in (first, second)] == [old, new]


@pytest.mark.parametrize("authors", [1, 30])
def test_the_odd_one_among_near_copies_comes_first(one_site, authors):
    body = "claim the casino bonus jackpot prize before midnight\n" * 20
    for number in range(30):
        put(one_site, made_up.compose(f"w{number % authors}@prize{number % authors}.example", "You won", body))
    odd = put(one_site, made_up.compose("jo@customer.example", "You won", f"Is this from you?\n{body}" + "Jo\n" * 40))

    assert kinds(queries.find(one_site, ADMIN, Filter()))[0].ids == [odd]


@pytest.mark.parametrize("choice", ["confirm", "delete"])
def test_undoing_holds_the_copy_again_and_restores_the_earlier_label(site, listener, choice):
    held_id = put(site, to=[ANN, BOB, CY])
    decide(site, "release", reviewer=Reviewer.recipient(ANN))
    decide(site, "delete", recipient=CY)
    token = act(site, ADMIN, choice, Selection([held_id]), undoable=True).undo
    assert listed(site) == [] and labels(site)[0][0] == (choice == "confirm")
    with pytest.raises(MilterdError, match="no longer be undone"):
        undo(site, Reviewer.admin("bob"), token)

    undo(site, ADMIN, token)

    assert states(site, held_id) == {"ann": "released", "bob": "held", "cy": "deleted"}
    assert labels(site) == [(False, Rank.USER, ANN)]
    assert decide(site, "release", held_id)[0].recipients == [BOB]


def test_after_the_time_for_undoing_the_file_is_gone(one_site, monkeypatch):
    token = act(one_site, ADMIN, "delete", Selection([put(one_site)]), undoable=True).undo
    index_spool(one_site)
    assert len(finished_files(one_site.store.held_indexed)) == 1
    later = time.time() + UNDO_SECONDS + 120
    monkeypatch.setattr(undoing.time, "time", lambda: later)

    with pytest.raises(MilterdError, match="10 minutes have passed"):
        undo(one_site, ADMIN, token)
    index_spool(one_site)
    assert finished_files(one_site.store.held_indexed) == []


def test_a_hung_mail_server_keeps_nobody_from_other_copies(site, listener, monkeypatch):
    monkeypatch.setattr(review, "PATIENCE_SECONDS", 0.1)
    slow, other = put(site, to=[ANN, BOB]), put(site)
    is_sending, may_answer = threading.Event(), threading.Event()
    listener.answer = lambda *_: (is_sending.set(), may_answer.wait(60), "250 ok")[-1]
    with ThreadPoolExecutor() as pool:
        releasing = pool.submit(decide, site, "release", slow, reviewer=Reviewer.recipient(ANN))
        assert is_sending.wait(60)

        (refused,) = decide(site, "delete", slow)
        allowed = [*decide(site, "confirm", other), *decide(site, "delete", slow, recipient=BOB)]
        may_answer.set()

    assert (refused.ok, refused.note) == (False, f"it is being dealt with by {ANN}")
    assert all(result.changed for result in (*allowed, *releasing.result()))
    assert states(site, slow) == {"ann": "released", "bob": "deleted"}


def test_a_recipient_is_not_told_a_logins_name(one_site):
    held_id = put(one_site, to=[BOB])
    decide(one_site, "delete", held_id)
    (result,) = decide(one_site, "release", held_id, reviewer=Reviewer.recipient(BOB))
    assert (result.note, entry_of(one_site, held_id).closed_by) == ("already deleted by your mail admin", "ann")


def test_releasing_allows_the_sender_only_for_those_who_got_it(one_site):
    held_id = put(one_site, made_up.compose("Jo <jo@shop.example>", "offer", "x"), to=[ANN, BOB])

    (result,) = act(one_site, ADMIN, "release", Selection([held_id], wanted=Filter(recipient=BOB)), allow=True).results

    with one_site.database.reading() as connection:
        assert [(rule.sender, rule.recipient) for rule in list_rules(connection)] == [(result.allowed, BOB)]
    assert result.allowed == "jo@shop.example"


def test_the_latest_choice_about_any_copy_is_the_label_in_force(one_site):
    put(one_site, to=[ANN, BOB, CY, "dan@example.test"])
    for choice, recipient in (("confirm", ANN), ("confirm", BOB), ("release", CY), ("confirm", "dan@example.test")):
        assert decide(one_site, choice, recipient=recipient)[0].learned
        assert labels(one_site) == [(choice == "confirm", Rank.ADMIN, "ann")]
