import re
import shutil
from html import unescape

from hypothesis import given
from hypothesis import strategies as st
from werkzeug.datastructures import MultiDict

from milterd.bayes.explain import Evidence
from milterd.web import logins, queue
from milterd.web.app import create_app
from milterd.web.clues import Clues
from tests import made_up
from tests.quarantine.support import because, decide, listed, open_site, put
from tests.rigs.postgresql import PostgreSQL
from tests.web.support import NAME, PASSWORD

SPAM = made_up.case("00-base-spam").read_bytes()


def rows(visitor, path):
    return re.findall(r'class="open line" href="/message/(\w+)', visitor.get(path).text)


def agree(visitor, question):
    fields = re.findall(r'name="(csrf|action|ids|agreed)" value="(.*?)"', visitor.get(question.location).text)
    return visitor.post(question.location.replace("/ask", "/act"), data=MultiDict(fields))


def test_paging_order_and_search(site, admin, monkeypatch):
    monkeypatch.setattr(queue, "PAGE", 2)
    ids = [put(site, score=8.0 + number, age=100 - number, to=[f"user{number}@example.test"]) for number in range(5)]

    def turn(path, direction):
        return unescape(re.search(f'rel="{direction}" href="(.*?)"', admin.get(path).text)[1])

    second = turn("/", "next")
    third = turn(second, "next")
    assert [rows(admin, path) for path in ("/", second, third)] == [ids[:2], ids[2:4], ids[4:]]
    assert (turn(third, "prev"), rows(admin, turn(second, "prev"))) == (second, ids[:2])
    assert admin.get(f"/?after=99.0_{ids[0]}").location == "/"
    assert rows(admin, "/?sort=time") == [ids[4], ids[3]]
    assert rows(admin, "/?q=USER3@") == [ids[3]]
    assert "5 messages held" in admin.get("/").text


def test_a_group_is_acted_on_only_as_it_was_shown_and_agreed_to(site, admin):
    copies = [put(site, SPAM + b"%d\n" % number, age=10 - number) for number in range(3)]
    other = put(site, score=20.0, age=10)
    assert rows(admin, "/") == [copies[0], other]
    form = admin.hidden_fields("/") | {"action": "confirm", "family": copies[0]}
    latecomer = put(site, SPAM + b"late\n", age=-1)
    assert len(rows(admin, f"/?family={copies[0]}")) == 4

    question = admin.post("/act", data=form)
    assert "Confirm 3 messages?" in admin.get(question.location).text and len(listed(site)) == 5
    agree(admin, question)

    assert "Confirmed 3 messages; learned 3 as spam." in admin.get("/").text
    assert listed(site) == [latecomer, other]
    assert set(rows(admin, "/?state=confirmed")) == set(copies)


def test_all_means_all_that_match_the_search(site, admin):
    for _ in range(2):
        put(site, to=["bob@example.test"], age=10)
    kept = put(site, age=10)

    agree(admin, admin.post("/act?q=bob@", data=admin.hidden_fields("/") | {"action": "delete", "all": "on"}))

    assert listed(site) == [kept]


def test_a_forgery_is_asked_about_also_when_it_was_opened_from_the_released_tab(site, admin, listener):
    both = ["ann@example.test", "bob@example.test"]
    held_id = put(site, to=both, outcomes=because("forged", to=both))
    decide(site, "release", recipient=both[0])
    form = admin.hidden_fields(f"/message/{held_id}?state=released") | {"action": "release"}

    question = admin.post("/act?state=released", data=form)

    assert "Release this message?" in admin.get(question.location).text and len(listener.received) == 1
    agree(admin, question)
    assert len(listener.received) == 2


def test_every_sample_message_can_be_listed_shown_and_released(site, admin, listener):
    odd = [b"\n", b"no headers\n", b"From: =?utf-7?q?+2AA-?= ((((\nSubject: \xff\0 =?utf-7?q?+2AA-?=\n\n\0\n"]
    ids = [put(site, raw, age=10) for raw in [*(path.read_bytes() for path in made_up.CASES.glob("*.eml")), *odd]]

    assert {admin.get(f"/message/{held_id}").status_code for held_id in ids} == {200}
    agree(admin, admin.post("/act", data=admin.hidden_fields("/") | {"action": "release", "all": "on"}))
    assert len(listener.received) == len(ids) > 20 and listed(site) == []


def test_bad_requests_get_a_plain_answer(site, admin):
    held_id = put(site)
    form = admin.hidden_fields("/")
    paths = {"/?sort=x&state=x": 200, "/?after=x": 400, "/?q=%00%ff'": 200, "/?q=" + "a+" * 2000: 400}
    paths |= {"/senders?page=" + "9" * 30: 200, "/senders?page=-1&q=%00%ff'": 200, "/my/%00%ff/": 403}
    paths |= {"/?family=x": 400, "/message/x": 400, "/message/" + "0" * 16: 404, "/overview?days=x": 200, "/x": 404}

    assert {path: admin.get(path).status_code for path in paths} == paths
    for fields in ({"id": held_id}, {"action": "delete", "id": ".."}, {"action": "delete", "family": ""}):
        assert admin.post("/act", data=form | fields, follow_redirects=True).status_code == 400
    assert listed(site) == [held_id]


def test_a_message_can_be_judged_without_a_model_and_deleted_without_its_text(site, admin):
    held_id = put(site, SPAM)
    shutil.rmtree(site.store.generations)
    assert "casino" in admin.get(f"/message/{held_id}").text

    (site.store.held_indexed / held_id).write_bytes(b"")

    page = admin.get(f"/message/{held_id}").text
    assert "is damaged" in page and 'value="delete"' in page


def test_every_view_works_on_postgresql_and_says_when_it_is_down(tmp_path, visit, caplog):
    with PostgreSQL() as server:
        opened = open_site(tmp_path / "shared", server.url)
        logins.set_password(opened, NAME, PASSWORD)
        held_id, _ = put(opened, SPAM), put(opened, SPAM + b"2\n")
        visitor = visit(create_app(opened, "127.0.0.1"))
        visitor.log_in()

        for path in ("/", "/?q=casino%00&sort=time", f"/?family={held_id}", f"/message/{held_id}", "/overview"):
            assert visitor.get(path).status_code == 200
        server.stop()
        answer = visitor.get("/")
        assert answer.status_code == 503 and "cannot use the database" in answer.text
        assert "postgresql" not in answer.text and "postgresql" in caplog.text


def test_deciding_words_are_found_through_case_disguise_and_scripts_without_spaces():
    words = {"casino": 1.0, "奖": 0.8, "rota": -0.5, "the": 0.01}
    highlighter = Clues([Evidence("text", *pair) for pair in words.items()] + [Evidence("from", "won", 2.0)])

    pieces = highlighter.pieces("The CASINO, cаs\u200bino 中奖了 won casinos (rota)")

    assert [piece for piece in pieces if piece[1]] == [
        ("CASINO", 1.0),
        ("cаs\u200bino", 1.0),
        ("奖", 0.8),
        ("rota", -0.5),
    ]


@given(st.text() | st.text("aİ奖€ *\u200b"))
def test_highlighting_changes_no_text(line):
    highlighter = Clues([Evidence("text", word, 1.0) for word in ("a", "奖", "€", "*")])

    assert "".join(piece[0] for piece in highlighter.pieces(line)) == line
