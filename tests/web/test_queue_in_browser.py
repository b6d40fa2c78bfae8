"""The list of held mail in a real browser: it acts only on what was chosen, and says what it did."""

import logging
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from selenium.webdriver import Keys

from milterd.quarantine.reviewers import Reviewer
from milterd.web import logins, queue
from milterd.web.access import COOKIE
from tests import made_up
from tests.quarantine.support import decide, entry_of, listed, put
from tests.rigs.machine import wait_until
from tests.web.support import NAME, PASSWORD

SPAM = made_up.case("00-base-spam").read_bytes()


def put_in_order(site, count):
    return [put(site, score=8.0 + number / 10, age=1000 - number) for number in range(count)]


def put_copies(site, count):
    return [put(site, SPAM + b"%d\n" % number, score=20.0, age=100) for number in range(count)]


def act_as_other(site, choice, *ids, **conditions):
    decide(site, choice, *ids, reviewer=Reviewer.admin("other"), **conditions)


def subject_of(site, held_id):
    return entry_of(site, held_id).summary.subject


@pytest.fixture
def short_pages(monkeypatch):
    monkeypatch.setattr(queue, "PAGE", 4)


def test_reviewing_by_keyboard(site, listener, browser, url):
    first, second, third = put_in_order(site, 3)
    copies = put_copies(site, 3)
    browser.visit(url)

    browser.press("D")  # No row is in focus yet.
    browser.press("j", "j", "j", "k", "r", "c", "d")
    browser.follow_key("R")
    assert listed(site, state="released") == [second] and len(listener.received) == 1

    browser.follow_key(Keys.ENTER)
    browser.follow_key("D")
    assert listed(site, state="deleted") == [third]

    browser.press("/", "Dax")
    assert browser.one("[name=q]").get_attribute("value") == "Dax"
    browser.press(Keys.ESCAPE, "a", "j", "x")
    assert browser.texts("#page") == ["3 selected"]
    browser.follow_key("C")
    browser.follow_key(Keys.ENTER)
    assert (set(listed(site, state="confirmed")), listed(site)) == (set(copies), [first])


def test_no_other_action_starts_while_a_release_is_under_way(site, listener, browser, url):
    first, second = put_in_order(site, 2)
    browser.visit(url)
    # The page presses the keys itself, all in one go, so that the release cannot end before the last of them.
    with browser.loading():
        shown = browser.execute_script(
            """for (const key of "jRjD") document.activeElement.dispatchEvent(
                new KeyboardEvent("keydown", {key, shiftKey: key < "a", bubbles: true}));
            return document.getElementById("busy").innerText;"""
        )

    assert f"Releasing “{subject_of(site, first)}”" in shown and "Nothing else is done" in shown
    assert (listed(site, state="released"), listed(site), len(listener.received)) == ([first], [second], 1)


def test_a_failed_release_keeps_its_tick_and_its_focus(site, listener, browser, url):
    first, second = put_in_order(site, 2)
    listener.refuse(".", "452 <b>full</b>")
    browser.visit(url)

    browser.press("j", "x")
    browser.follow_key("R")
    assert "Could not release 1 message" in browser.one("#outcome").text
    assert "452 <b>full" in browser.one("#outcome").text
    assert browser.ticked() == browser.focused() == [first]

    listener.accept_all()
    browser.follow_key("R")
    assert (browser.ticked(), browser.focused(), listed(site)) == ([], [second], [second])


def test_after_undoing_the_focus_is_on_what_came_back(site, browser, url):
    _, second, _ = put_in_order(site, 3)
    browser.visit(url)
    browser.press("j", "j")

    for key in "DzR":
        browser.follow_key(key)

    assert listed(site, state="released") == [second]


def test_acting_on_one_of_a_group_moves_the_focus_past_no_row(site, browser, url):
    put(site, SPAM + b"least\n", score=5.0)
    ids = put_in_order(site, 2)
    put_copies(site, 2)
    browser.visit(url)
    browser.press("j")
    browser.follow_key(Keys.ENTER)

    browser.follow_key("D")

    assert browser.focused() == ids[:1]


def test_next_skips_no_row_when_a_near_copy_of_it_arrives(site, browser, url, short_pages):
    put_in_order(site, 4)
    (fifth,) = put_copies(site, 1)
    browser.visit(url)
    put(site, SPAM + b"late\n", score=5.0)

    browser.follow_key("n")

    assert browser.ids() == [fifth] and "1 more message came" in browser.one("#newer").text


def test_ticks_outlive_paging_and_back_sends_nothing_again(site, browser, url, short_pages):
    ids = put_in_order(site, 9)
    browser.visit(url)
    browser.press("j", "x")
    browser.follow_key("n")
    browser.press("j", "x")
    assert browser.texts("#page") == ["2 selected, 1 on other pages"]
    browser.follow_key("p")
    assert browser.ticked() == ids[:1]

    browser.follow_key("D")
    browser.follow_key(Keys.ENTER)
    assert set(listed(site, state="deleted")) == {ids[0], ids[4]} and browser.texts("#page") == ["Select page"]
    with browser.loading():
        browser.back()
    wait_until(lambda: browser.ids()[:3] == ids[1:4], "the list")


def test_each_copy_is_accounted_for(site, browser, url):
    held_id = put(site, to=["ann@example.test", "bob@example.test", "cy@example.test"])
    act_as_other(site, "release", held_id, recipient="cy@example.test")
    browser.visit(url + "/?state=released")
    browser.follow(".open")
    assert "no longer held" not in browser.one("main").text
    assert browser.texts("#copies div")[2] == "cy@example.test · released by other, just now"
    act_as_other(site, "delete", held_id, recipient="bob@example.test")

    browser.follow("[value=release]")

    said = browser.one("#outcome").text
    assert "Released 1 message for ann@example.test" in said and "deleted by other for bob@example.test" in said


def test_the_next_reviewer_is_asked_before_a_doubted_message_goes_again(site, listener, browser, url):
    doubted, other = put_in_order(site, 2)
    browser.visit(url)
    listener.refuse(".", None)
    act_as_other(site, "release", doubted)
    listener.accept_all()

    browser.press("a")
    browser.follow_key("R")
    assert "may have been delivered" in browser.texts(".kinds li")[0] and browser.texts("#count") == ["1 message"]
    browser.follow("[name=agreed]")

    assert (listed(site), listed(site, state="released")) == ([doubted], [other])


@pytest.mark.parametrize("way_back", ["u", "Back"])
def test_focus_and_ticks_stay_with_their_messages_when_new_mail_moves_the_rows(site, browser, url, way_back):
    first, second, third = put_in_order(site, 3)
    browser.visit(url)
    browser.press("j", "x", "j")
    browser.follow_key(Keys.ENTER)
    newcomer = put(site, score=5.0)

    with browser.loading():
        browser.press("u") if way_back == "u" else browser.back()

    wait_until(lambda: browser.ids() == [newcomer, first, second, third], "the new row")
    wait_until(lambda: (browser.focused(), browser.ticked()) == ([second], [first]), "the focus and the tick")
    browser.press("k", "x", "j")
    browser.follow_key("D")
    assert listed(site, state="deleted") == [second]


def test_no_row_inherits_the_focus_of_a_message_that_someone_else_dealt_with(site, browser, url):
    first, second = put_in_order(site, 2)
    browser.visit(url)
    browser.press("j")
    browser.follow_key(Keys.ENTER)
    act_as_other(site, "delete", first)

    browser.follow_key("u")

    assert (browser.ids(), browser.focused()) == ([second], [])


@pytest.mark.parametrize("key", ["D", "C"])
def test_what_was_acted_on_is_named_in_sight_and_can_be_undone(site, browser, url, key):
    ids = put_in_order(site, 25)
    browser.visit(url)
    browser.one(".row:nth-child(20) .open").send_keys("jk")

    browser.follow_key(key)

    assert browser.is_in_sight("#outcome") and browser.is_in_sight(".row:focus-within")
    assert subject_of(site, ids[19]) in browser.one("#outcome").text
    assert "undo it within 10 minutes" in browser.one("#outcome").text and ids[19] not in listed(site)
    browser.follow_key("z")
    assert listed(site) == ids and "held again" in browser.one("#outcome").text


def test_unticking_a_row_ends_all(site, browser, url, short_pages):
    ids = put_in_order(site, 9)
    browser.visit(url)
    browser.click("[name=all]")
    assert browser.texts("#page") == ["9 selected"]

    browser.click(f".pick [value='{ids[1]}']")

    assert browser.texts("#page") == ["3 selected"]
    browser.follow(".toolbar [value=delete]")
    browser.follow("[name=agreed]")
    assert listed(site) == [ids[1], *ids[4:]]


def test_the_odd_one_of_a_group_is_listed_first_and_can_be_left_out(site, browser, url):
    body = SPAM.partition(b"\n\n")[2]
    for number in range(30):
        put(site, b"From: prize%d@example.net\nSubject: You won\n\n" % (number // 2) + body, age=100)
    odd = put(site, b"From: customer@example.org\nSubject: Is this from you?\n\nI got this:\n" + body, age=50)
    browser.visit(url)
    assert browser.texts(".row .tag") == ["31 similar"]
    browser.press("j")

    browser.follow_key("C")

    assert browser.is_in_sight(".kinds li") and browser.is_in_sight("[name=agreed]")
    assert "customer@example.org" in browser.texts(".kinds li")[0]
    browser.one("summary").send_keys(Keys.ENTER)
    assert sum(map(int, browser.texts(".kinds b"))) == 31
    browser.one(".kinds input").send_keys(Keys.SPACE)
    assert browser.texts("#count") == ["30 messages"]
    browser.follow("[name=agreed]")
    assert listed(site) == [odd]


def test_the_second_of_two_reviewers_is_told_who_acted_and_is_not_credited(site, listener, browser, url, caplog):
    caplog.set_level(logging.INFO, "milterd")
    (single,), copies = put_in_order(site, 1), put_copies(site, 2)
    browser.visit(url)
    act_as_other(site, "release", single)

    browser.press("j")
    browser.follow_key("R")
    assert "already released by other" in browser.one("#outcome").text
    assert "Released" not in browser.one("#outcome").text

    act_as_other(site, "delete", *copies)
    browser.follow_key("D")
    browser.follow("[name=agreed]")
    assert "2 messages" in browser.one("#outcome").text and "already deleted by other" in browser.one("#outcome").text
    assert len(listener.received) == 1 and f"{NAME} released" not in caplog.text


def test_a_double_click_acts_once_and_says_so(site, browser, url):
    put_copies(site, 3)
    browser.visit(url)
    browser.press("j")
    browser.follow_key("D")

    with browser.loading():
        browser.execute_script("arguments[0].click(); arguments[0].click()", browser.one("[name=agreed]"))

    assert browser.texts("#outcome p") == ["Deleted 3 messages. You can undo it within 10 minutes."]


@pytest.mark.parametrize("view", ["/?sort=time", "/message/{}?sort=time", "/senders?q=a"])
def test_an_action_after_the_session_ended_is_reported_and_leads_back_to_its_view(site, browser, url, view):
    held_id = put(site)
    browser.visit(start := url + view.format(held_id))
    logins.set_password(site, NAME, PASSWORD)

    if "senders" in view:
        browser.fill(sender="a@example.net")
    browser.follow("#add button, [value=delete]")

    assert "your last action was not carried out" in browser.one("[role=alert]").text
    browser.log_in()
    assert browser.current_url == start and listed(site) == [held_id]


def test_a_search_for_an_address_finds_and_acts_on_that_address_alone(site, browser, url, short_pages):
    for _ in range(4):
        put(site, to=["ann@example.com"], age=10)
    shared = put(site, to=["bob@example.com", "cy@example.com", "ann@example.com"], score=5.0, age=10)
    joanns = put(site, to=["joann@example.com"], age=10)
    browser.visit(url)

    browser.search("ann@example.com")

    assert browser.texts(".row .to") == ["to ann@example.com"] * 4
    browser.click("[name=all]")
    browser.follow(".toolbar [value=delete]")
    browser.follow("[name=agreed]")
    assert listed(site) == [shared, joanns] and listed(site, recipient="ann@example.com") == []


def test_a_long_pasted_subject_is_found(site, browser, url):
    subject = "Re: your order of the third of March has now left our warehouse and will reach you on Friday (no. 7)"
    held_id, _ = put(site, f"Subject: {subject}\n\ncasino\n".encode()), put(site)
    browser.visit(url)

    browser.search(subject)

    assert browser.ids() == [held_id]


def test_no_mail_is_skipped_after_acting_on_many(site, browser, url, short_pages):
    ids = put_in_order(site, 11)
    browser.visit(url)

    browser.press("j", "x", "j", "x")
    browser.follow_key("D")
    browser.follow_key(Keys.ENTER)
    assert (browser.ids(), browser.focused()) == (ids[2:4], [ids[2]])

    browser.follow_key("n")
    assert browser.ids() == ids[4:8]
    browser.press("j", "j", "j", "a")
    browser.follow_key("D")
    browser.follow_key(Keys.ENTER)
    assert (browser.ids(), browser.focused()) == (ids[8:], [ids[8]])


def test_history_shows_the_latest_dealt_with_first(site, browser, url):
    oldest, middle, newest = put_in_order(site, 3)
    for held_id in (middle, newest, oldest):
        act_as_other(site, "delete", held_id)

    browser.visit(url + "/?state=deleted")

    assert browser.ids() == [oldest, newest, middle]


def test_one_persons_typing_errors_lock_out_nobody_else_and_a_new_password_lets_them_in(site, browser, url):
    logins.set_password(site, "ann", PASSWORD)
    browser.visit(url)
    browser.follow(".top button")
    form = {"csrf": browser.one("[name=csrf]").get_attribute("value"), "name": "ann", "password": "a typing error"}
    cookie = {"Cookie": f"{COOKIE}={browser.get_cookie(COOKIE)['value']}"}
    for status in [403] * 5 + [429]:  # These come from the browser's own address, and are quicker than typing.
        with pytest.raises(HTTPError, match=str(status)):
            build_opener(ProxyHandler({})).open(Request(url + "/login", urlencode(form).encode(), cookie))

    browser.log_in()

    assert browser.texts("#total") == ["0 messages held"]
    browser.follow(".top button")
    logins.set_password(site, "ann", "a new password")
    browser.log_in(name="ann", password="a new password")
    assert browser.texts("#total") == ["0 messages held"]
