"""What recipients meet on a phone, by touch."""

import re
import time

import pytest
from selenium.webdriver import Keys

from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.mail.addresses import Scope
from milterd.quarantine import links
from milterd.quarantine.reviewers import Reviewer
from milterd.senders.rules import list_rules
from milterd.web import recipients
from tests import made_up
from tests.quarantine.support import DAY, because, listed, put
from tests.web.support import PHONE, WEB_URL, page_in_thread, path_for

ANN = "ann@example.test"
BANK = b"From: Your Bank <security@bank.example>\nReply-To: desk@crook.example\nSubject: Sign in\n\nat once\n"


@pytest.fixture
def server(site, browser):
    browser.resize(*PHONE, touch=True)
    with page_in_thread(site) as url:
        yield url


@pytest.fixture
def mine(site, server):
    return server + path_for(site, ANN)


def put_from(site, author, subject="Hello", **envelope):
    return put(site, made_up.compose(author, subject, f"casino {author}"), to=[ANN], **envelope)


def rules_of(site):
    with site.database.reading() as connection:
        return [(rule.kind, rule.sender, rule.networks) for rule in list_rules(connection)]


def test_a_forgery_looks_unlike_the_genuine_message(site, browser, mine):
    put(site, BANK.replace(b"desk@crook", b"security@bank"), to=[ANN], proof="dkim", score=8.0)
    put(site, BANK, to=[ANN], proof="no-proof", outcomes=because("forged", to=[ANN]))
    browser.visit(mine)

    genuine, forged = browser.texts(".row")
    browser.tap(".row + .row .open")

    assert "Proved to come from bank.example" in genuine and "Replies" not in genuine
    for text in (forged, browser.one("article").text):
        assert "Probably forged" in text and "Replies go to another address: desk@crook.example" in text
    assert browser.texts("#sender button") == ["Block"]


@pytest.mark.parametrize(("reason", "warning"), [("forged", "Probably forged"), ("program", "carries a program")])
def test_a_dangerous_release_is_asked_about_and_allows_nobody(site, listener, browser, mine, reason, warning):
    held_id = put(site, BANK, to=[ANN], proof="no-proof", outcomes=because(reason, to=[ANN]))
    browser.visit(mine)

    browser.tap(".row [value=release]", again_after=0.4)
    assert warning in browser.one("#ask").text and browser.fits_width()
    browser.tap("#ask .primary")
    assert (listed(site), listener.received) == ([held_id], [])

    browser.tap(".row [value=release]")
    browser.tap("[name=agreed]")
    assert (len(listener.received), rules_of(site)) == (1, [])


def test_the_real_address_is_whole_and_tricks_are_named(site, browser, mine):
    long = "a-very-long-name-of-a-mailbox@mail-17.outgoing.some-other-place.example"
    put_from(site, f'"PayPal <service@paypal.example>" <{long}>', score=6.0)
    put_from(site, "help@xn--pypal-4ve.example", score=7.0)
    put_from(site, "Вера <vera@пример.example>", score=8.0)
    put_from(site, "<jo@evil.example> (a (b) <security@bank.example>)", proof="dkim")
    browser.visit(mine)

    named, disguised, honest, commented = browser.texts(".row .author")

    assert named.startswith(long) and "The address inside the name is only text" in named
    assert disguised.startswith("help@xn--pypal-4ve.example") and "cyrillic small letter a" in disguised
    assert "look-alike" not in honest and "Proved to come from evil.example" in commented
    is_cut = "const one = arguments[0]; return one.getBoundingClientRect().right > one.closest('.row').clientWidth"
    assert not browser.execute_script(is_cut, browser.one(".address")) and browser.fits_width()
    browser.tap(".open")
    assert browser.is_in_sight("article .address") and browser.one(".body").rect["y"] < browser.one("#why").rect["y"]


@pytest.mark.parametrize(("action", "pause"), [("release", 0.3), ("release", 0.5), ("delete", 0.4)])
def test_a_double_tap_acts_on_one_message(site, browser, mine, action, pause):
    ids = [put_from(site, f"s{number}@example.net", score=8.0 + number) for number in range(3)]
    browser.visit(mine)

    browser.tap(f".row [value={action}]", again_after=pause)

    assert browser.ids() == listed(site) == ids[1:]


def test_a_double_tap_turns_the_digest_off_once(site, browser, mine):
    browser.visit(mine + "/settings")

    browser.tap("#digest button", again_after=0.4)

    assert browser.texts("#digest h2") == ["The daily email is off"]
    assert not links.wants_digest(site, Reviewer.recipient(ANN))


def test_allowing_a_sender_without_proof_says_what_it_takes_and_then_works(site, browser, mine):
    held_id = put_from(site, "club@old.example", proof="no-proof")
    record = Record(held_id, "", "", "192.0.2.25", "", [ANN], "", "", "hold", "", 9.0, "", 0, proof="no-proof")
    history.add_records(site, [record])
    browser.visit(mine + "/settings")

    with browser.loading():
        browser.one("#add [name=sender]").send_keys("The Club <club@old.example>", Keys.ENTER)
    said = browser.one("#outcome .note").text
    assert "will still be held" in said and "Always allow" in said and not re.search("SPF|DKIM|verif", said)

    browser.visit(f"{mine}/message/{held_id}")
    browser.tap("#sender [value=allow]")
    assert "from the same server" in browser.one("#outcome .good").text
    assert rules_of(site) == [("allow", "club@old.example", ("192.0.2.0/24",))]


def test_a_blocked_senders_mail_is_marked_and_last(site, browser, mine):
    blocked = put_from(site, "nag@nagmail.example", score=5.0, outcomes=because("blocked", to=[ANN]))
    other = put_from(site, "jo@example.net", score=20.0)

    browser.visit(mine)

    assert browser.ids() == [other, blocked]
    assert ["Blocked sender" in row for row in browser.texts(".row")] == [False, True]


def test_someone_whose_link_has_ended_gets_a_new_one(site, listener, browser, server, mine):
    def ask_for(address):
        browser.fill(address=address)
        browser.tap("button")
        recipients.link_sender.submit(int).result()
        return browser.one("main").text

    held_id = put_from(site, "jo@example.net")
    put(site, to=["out@elsewhere.test"], mailers={"out@elsewhere.test": "smtp"})
    browser.visit(mine + "/)")
    assert browser.ids() == [held_id]
    links.set_digest(site, Reviewer.recipient(ANN), False)
    old = server + path_for(site, ANN, now=time.time() - 15 * DAY)
    answers = set()

    for start, address in ((old, "nobody@example.test"), (mine + ")", "out@elsewhere.test"), (mine, ANN), (mine, ANN)):
        links.revoke(site, Scope.of([ANN] if start == mine and not listener.received else []))
        browser.visit(start)
        answers.add(ask_for(address.upper()))

    (mail,) = listener.received
    assert len(answers) == 1 and mail.recipients == [f"RCPT TO:<{ANN}>"]
    browser.visit(f"{server}/" + re.search(rf"{WEB_URL}(\S+)", mail.data.decode())[1])
    assert browser.ids() == [held_id]


def test_search_finds_what_people_type(site, browser, mine):
    muller = put_from(site, "Jörg Müller <jm@mail.shop.example>", score=6.0)
    yamada = put_from(site, "山田 太郎 <orders@bücher.example>", score=7.0)
    wanted = dict.fromkeys(("Muller", '"Jorg Müller"', "@shop.example", "shop.example", "m@mail.sh"), (muller,))
    wanted |= dict.fromkeys(
        ("山田太郎", "ders@bücher.example", "xn--bcher-kva", "orders@xn--bcher-kva.example"), (yamada,)
    )
    wanted |= {"ann": (), "example.test": ()}
    browser.visit(mine)

    for words, ids in wanted.items():
        browser.fill(q=words)
        browser.tap(".search button")
        assert tuple(browser.ids()) == ids, words


def test_a_recipient_is_told_what_a_failed_release_means(site, listener, browser, mine):
    held_id = put_from(site, "jo@example.net")
    listener.refuse(".", "550 virus found")
    browser.visit(mine)

    browser.tap(".row [value=release]")
    assert "will not deliver it" in browser.one("#outcome").text and "again" not in browser.one("#outcome").text
    listener.refuse(".", None)
    browser.tap(".row [value=release]")
    assert "Look in your mailbox" in browser.one("#outcome").text and browser.texts(".row .doubt")

    listener.accept_all()
    browser.tap(".row [value=release]")
    assert "may have been delivered" in browser.one("#ask").text and listed(site) == [held_id]
    browser.tap("[name=agreed]")
    assert len(listener.received) == 1


def test_undo_is_on_the_row_and_the_message_through_any_link_and_after_a_restart(site, browser, mine):
    ids = [put_from(site, f"s{number}@example.net", score=8.0 + number) for number in range(2)]
    browser.visit(mine)
    for _ in ids:
        browser.tap(".row [value=delete]")

    with page_in_thread(site) as restarted:
        other_link = restarted + path_for(site, ANN, now=time.time() - DAY)
        browser.visit(other_link + "/?state=deleted")
        assert len(browser.texts(".row [name=undo]")) == 2 and not browser.texts("main .notice")
        browser.tap(".row [name=undo]")
        assert listed(site) == ids[1:]
        browser.tap(".open")
        browser.tap("[name=undo]")
        assert listed(site) == ids and browser.texts("[value=release]")
