"""Each recipient's copy has its own state, and a reviewer sees and decides only the copies in their scope."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from milterd.config import WebConfig
from milterd.decisions.records import new_reference
from milterd.errors import MilterdError
from milterd.quarantine import links, queries, review
from milterd.quarantine.erasing import erase_held
from milterd.quarantine.index import contents, families, held
from milterd.quarantine.indexing import index_spool
from milterd.quarantine.review import undo
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import UNDO_SECONDS, Filter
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
    for reviewer in (Reviewer.recipient("Cy@Other.test"), Reviewer.limited("it", ["@Other.test"])):
        assert listed(site, reviewer) == [shared]
        for wanted in ({"search": BOB}, {"search": "bob"}, {"search": "@example.test"}, {"recipient": BOB}):
            assert listed(site, reviewer, **wanted) == []
        entry = queries.get(site, reviewer, shared)
        assert "@example.test" not in repr((entry.copies, entry.chosen))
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
    index_spool(site)

    found = queries.find(site, ADMIN, Filter(search=f"<{ANN}>"))

    assert {entry.id: entry.chosen for entry in found} == {both: ["ann+a@example.test"], from_ann: [BOB, CY]}
    decide(site, "delete", both, search=ANN)
    assert listed(site, search=ANN) == [from_ann]
    assert not decide(site, "delete", both, search=ANN)[0].changed
    assert states(site, both) == {"bob": "held", "ann+a": "deleted"}


def test_a_pasted_subject_is_found_however_long(site):
    subject = " ".join(f"w{number}" for number in range(200)) + " (50%) it's_@ me@x.example,"
    held_id, _ = put(site, made_up.compose("x@example.net", subject, "x")), put(site)
    assert listed(site, search=subject) == listed(site, search=f"{subject} user@example.test") == [held_id]


def test_all_that_match_spares_what_came_later(one_site):
    ids = [put(one_site, age=60) for _ in range(2)]
    shown, later = new_reference(), put(one_site, age=-60)

    assert [result.id for result in decide(one_site, "delete", up_to=shown)] == ids
    assert listed(one_site) == [later]
    again = decide(one_site, "delete", reviewer=Reviewer.admin("bob"), up_to=shown)
    assert [(result.recipients, result.note) for result in again] == [([], "already deleted by ann")] * 2


def test_paging_skips_nothing_when_mail_is_dealt_with(site):
    ids = [put(site, score=8.0 + number // 2) for number in range(7)]
    index_spool(site)
    first = queries.page(site, ADMIN, Filter(), size=3)
    decide(site, "delete", *ids[1:3])

    second = queries.page(site, ADMIN, Filter(), size=3, after=first.next)

    assert [row.entry.id for row in second.rows] == ids[3:6]
    assert (second.total, second.skipped, second.previous) == (5, 1, "")
    assert queries.page(site, ADMIN, Filter(), size=3, after=second.next).next is None
    pinned = queries.page(site, ADMIN, Filter(), size=3, through=first.next)
    assert [row.entry.id for row in pinned.rows] == ids[:1]


def test_history_is_in_the_order_in_which_mail_was_dealt_with(site):
    old, new = put(site, age=DAY), put(site)
    for held_id in (new, old):
        decide(site, "delete", held_id)

    first = queries.page(site, ADMIN, Filter(state="deleted"), "closed", size=1)
    second = queries.page(site, ADMIN, Filter(state="deleted"), "closed", size=1, after=first.next)

    assert [page.rows[0].entry.id for page in (first, second)] == [old, new]


def test_access_goes_by_the_exact_address_in_any_spelling(site):
    bobs, sales = put(site, to=["@relay:B\\ob(c)@example.test"]), put(site, to=["bob+sales@example.test"])
    bare = put(site, to=["bob"], resolved={"bob": BOB})
    books = {put(site, to=[f"zoë@{domain}"]) for domain in ("Bücher.example", "xn--bcher-kva.example")}

    for reviewer in (Reviewer.recipient(BOB), Reviewer.limited("it", [BOB])):
        assert listed(site, reviewer) == [bobs, bare]
        assert listed(site, reviewer, recipient="bob+sales@example.test", only="bob+sales@example.test") == []
    assert listed(site, Reviewer.recipient("bob+sales@example.test")) == [sales]
    for name in ("@bücher.example", "zoë@XN--bcher-kva.example"):
        assert set(listed(site, Reviewer.limited("it", [name]))) == books


def test_erasing_removes_one_recipients_mail_history_and_links_and_nobody_elses(site):
    site.config = replace(site.config, web=WebConfig(url="https://mail.example.test/"))
    _, shared, deleted = put(site, to=[ANN]), put(site, to=[ANN, BOB]), put(site, to=[ANN], delivered_to=[BOB])
    decide(site, "delete", deleted, undoable=True)
    token = links.link_for(site, ANN).split("/")[-2]

    assert erase_held(site, "Ann@example.test") == 2

    assert [path.name for path in finished_files(site.store.held_indexed)] == listed(site) == [shared]
    assert states(site, shared) == {"bob": "held"} and listed(site, state="deleted") == []
    with site.database.reading() as connection:
        assert connection.scalars(sa.select(held.c.id)).all() == [shared]
    with pytest.raises(links.BadLink):
        links.verify(site, token)
    assert decide(site, "release", shared)[0].recipients == [BOB]


def test_erasing_leaves_nothing_of_the_text_in_the_database_while_its_host_is_away(two_hosts):
    origin, other = two_hosts
    decide(origin, "delete", put(origin, to=[ANN]), undoable=True)

    erase_held(other, ANN)

    with other.database.reading() as connection:
        assert [connection.execute(table.select()).all() for table in (contents, families)] == [[], []]


@pytest.mark.parametrize("choice", ["confirm", "delete"])
def test_undoing_holds_the_copy_again_and_restores_the_earlier_label(site, listener, choice):
    held_id = put(site, to=[ANN, BOB, CY])
    decide(site, "release", reviewer=Reviewer.recipient(ANN))
    decide(site, "delete", recipient=CY)
    decide(site, choice, held_id, undoable=True)
    moment = entry_of(site, held_id).undo
    assert listed(site) == [] and labels(site)[0][0] == (choice == "confirm")
    with pytest.raises(MilterdError, match="no longer be undone"):
        undo(site, Reviewer.admin("bob"), moment)

    undo(site, ADMIN, moment)

    assert states(site, held_id) == {"ann": "released", "bob": "held", "cy": "deleted"}
    assert labels(site) == [(False, Rank.USER, ANN)]
    assert decide(site, "release", held_id)[0].recipients == [BOB]


def test_after_the_time_for_undoing_the_file_is_gone(one_site, monkeypatch):
    (result,) = decide(one_site, "delete", put(one_site), undoable=True)
    moment = entry_of(one_site, result.id).undo
    index_spool(one_site)
    assert len(finished_files(one_site.store.held_indexed)) == 1
    later = time.time() + UNDO_SECONDS + 120
    monkeypatch.setattr(time, "time", lambda: later)

    with pytest.raises(MilterdError, match="10 minutes have passed"):
        undo(one_site, ADMIN, moment)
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


@pytest.mark.parametrize("seed", range(3))
def test_reviewers_who_race_on_two_hosts_decide_each_copy_once(two_hosts, listener, monkeypatch, seed):
    monkeypatch.setattr(review, "PATIENCE_SECONDS", 120)
    monkeypatch.setattr(review, "_PAUSE_SECONDS", 0.01)
    ids, chance = [put(host, to=[ANN, BOB, CY]) for host in two_hosts], random.Random(seed)
    for host in two_hosts:
        index_spool(host)
    people = [
        Reviewer.admin("one"),
        Reviewer.limited("two", ["@example.test"]),
        *map(Reviewer.recipient, (ANN, BOB, CY)),
    ]
    tasks = [(chance.choice(two_hosts), chance.choice(["release", "release", "delete"]), one) for one in people]

    with ThreadPoolExecutor(len(tasks)) as pool:
        results = list(pool.map(lambda task: decide(task[0], task[1], *ids, reviewer=task[2]), tasks))

    told = [
        (result.id, to, review.FATE_OF[choice], reviewer.name)
        for (_, choice, reviewer), theirs in zip(tasks, results, strict=True)
        for result in theirs
        for to in result.recipients
    ]
    entries = [entry_of(two_hosts[0], held_id) for held_id in ids]
    assert sorted(told) == sorted((one.id, *copy[:2], copy.closed_by) for one in entries for copy in one.copies)
    sent = sorted(line[9:-1] for mail in listener.received for line in mail.recipients)
    assert sent == sorted(to for _, to, fate, _ in told if fate == "released")


def test_a_recipient_is_not_told_a_logins_name(one_site):
    held_id = put(one_site, to=[BOB])
    decide(one_site, "delete", held_id)
    (result,) = decide(one_site, "release", held_id, reviewer=Reviewer.recipient(BOB))
    assert (result.note, entry_of(one_site, held_id).closed_by) == ("already deleted by your mail admin", "ann")


def test_releasing_allows_the_sender_only_for_those_who_got_it(one_site):
    held_id = put(one_site, made_up.compose("Jo <jo@shop.example>", "offer", "x"), to=[ANN, BOB])

    (result,) = decide(one_site, "release", held_id, recipient=BOB, allow=True)

    with one_site.database.reading() as connection:
        assert [(rule.sender, rule.recipient) for rule in list_rules(connection)] == [("jo@shop.example", BOB)]
        assert list(result.effect.rules) == list_rules(connection)


def test_one_recipients_release_allows_the_sender_for_them_and_teaches_the_model_only_with_a_second(one_site):
    held_id = put(one_site, made_up.compose("jo@shop.example", "offer", "x"), to=[ANN, BOB], proof="dkim")

    (first,), (second,) = (decide(one_site, "release", held_id, reviewer=Reviewer.recipient(to)) for to in (ANN, BOB))

    assert (first.learned, second.learned) == (False, True)
    assert [(rule.kind, rule.sender, rule.recipient) for rule in first.effect.rules] == [
        ("allow", "jo@shop.example", ANN)
    ]


def test_the_latest_choice_about_any_copy_is_the_label_in_force(one_site):
    put(one_site, to=[ANN, BOB, CY, "dan@example.test"])
    for choice, recipient in (("confirm", ANN), ("confirm", BOB), ("release", CY), ("confirm", "dan@example.test")):
        assert decide(one_site, choice, recipient=recipient)[0].learned
        assert labels(one_site) == [(choice == "confirm", Rank.ADMIN, "ann")]
