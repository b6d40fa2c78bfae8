"""One held message in a real browser: what it says is shown as written, and none of it can act."""

import re

import pytest

from milterd.bayes.explain import explanation
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.models.generations import load_current
from milterd.quarantine.spool import MAX_EVIDENCE
from tests import made_up
from tests.quarantine.support import listed, put, put_hostile
from tests.web.support import DESKTOP, PHONE

ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


@pytest.fixture
def open_case(site, browser, url):
    def open_message(name):
        held_id = put(site, (made_up.CASES / "page" / f"{name}.eml").read_bytes())
        browser.visit(f"{url}/message/{held_id}")
        return browser.one("main").get_attribute("textContent")

    return open_message


def links(browser):
    return [tuple(link.split("\n")) for link in browser.texts("#links li")]


def test_ordinary_writing_has_no_escapes(browser, url, open_case):
    written = {
        "fa": "می\u200cخواهیم",
        "he": "\u200e$5,000\u200f!",
        "hi": "👨\u200d👩\u200d👧",
        "th": "วันนี้\u200bรับ",
        "news": "Son\xadder\xadan\xadge\xadbot",
    }
    for name, words in written.items():
        text = open_case(name)
        assert words in text and not ESCAPE.search(text)

    browser.visit(url)
    assert len(browser.ids()) == 5 and not ESCAPE.search(browser.one("main").get_attribute("textContent"))


def test_tabs_and_an_unencoded_subject_are_shown_as_meant(site, browser, url):
    raw = "Subject: Счёт за май\nContent-Type: text/plain; charset=windows-1251\n\nИтого:\t5\n".encode("cp1251")
    put(site, raw)
    browser.visit(url + "/?q=счет")
    assert browser.texts(".open") == ["Счёт за май"]

    browser.follow(".open")

    assert browser.texts("h1") == ["Счёт за май"] and browser.one(".body").text.split() == ["Итого:", "5"]


def test_a_direction_override_is_spelled_out(open_case):
    assert r"invoice\u202efdp.exe" in open_case("html")


def test_each_link_is_shown_exactly_beside_its_text(browser, open_case):
    open_case("html")
    assert set(links(browser)) >= {
        ("https://www.paypal.com/login", "http://127.0.0.1:19827/steal"),
        ("Reply to claim", "mailto:scam@evil.example"),
        ("Pay", "www.noscheme.example/pay"),
        ("Verify account", "http://entity.example/x"),
        ("shop", "https://shop.example/?a=1&copy=2&region=eu"),
    }
    assert not browser.texts("article a")

    open_case("plainlink")
    first, long, bare = links(browser)
    assert first == ("https://shop.example/buy?id=7&region=eu&copy=2&currency=usd&timestamp=5&section=a",)
    assert long[0].endswith("?redirect=evil.example") and bare == ("www.pills.example",)

    assert "w3.org" not in open_case("news")
    open_case("img")
    assert "Cheap pills 80% off" in browser.one(".body").text


def test_a_link_that_is_cut_has_a_mark(site, browser, url):
    held_id = put(site, b"Subject: long\n\nhttps://t.example/" + b"a" * 3000 + b"\n")

    browser.visit(f"{url}/message/{held_id}")

    assert browser.texts("#links li .tag") == ["cut short"]


def test_the_evidence_is_in_words_and_outlives_its_model(site, browser, url):
    raw, generation = made_up.case("00-base-spam").read_bytes(), load_current(site.store)
    found = explanation(generation.model, read_outline(split_message(raw)))
    kept = put(site, raw, evidence=found.evidence[:MAX_EVIDENCE], notes=found.notes)
    old = put(site, raw, model=generation.manifest.id)
    browser.visit(f"{url}/message/{old}")
    before = browser.one("#why").text
    (site.store.generations / generation.manifest.id).rename(site.store.generations / "20990101-000000-abcd")
    browser.visit(f"{url}/message/{old}")
    assert "were not kept" in browser.one("#why").text

    browser.visit(f"{url}/message/{kept}")

    assert browser.one("#why").text == before
    assert set(browser.texts("#why mark.spam")) & set(made_up.SPAM_WORDS.split())
    assert set(map(str.lower, browser.texts(".body mark.spam"))) & set(made_up.SPAM_WORDS.split())
    assert not re.search(r"[+-]\d\.\d\d", browser.one("#why").text)


def test_an_admin_can_release_one_recipients_copy(site, listener, browser, url):
    held_id = put(site, to=["ann@example.test", "bob@example.test"])
    browser.visit(f"{url}/message/{held_id}")

    browser.follow("#copies div + div a")
    assert "only on the copy for bob@example.test" in browser.one("#narrowed").text
    browser.follow("[value=release]")

    assert [received.recipients for received in listener.received] == [["RCPT TO:<bob@example.test>"]]
    assert listed(site, recipient="ann@example.test") == [held_id]


def test_markup_in_any_field_stays_text_in_every_view_wide_and_narrow(site, browser, url):
    def check():
        for size, text_size in ((PHONE, "100%"), ((320, 568), "200%"), (DESKTOP, "100%")):
            browser.resize(*size)
            browser.execute_script("document.documentElement.style.fontSize = arguments[0]", text_size)
            browser.execute_script("document.body.style.fontFamily = 'DejaVu Sans'")
            assert browser.fits_width()
        assert browser.title.endswith("milterd") and len(browser.texts("script")) == 1
        assert not browser.texts("main img, style, [onload], a[href*=':']:not([href^='/'])")
        text = browser.one("body").get_attribute("textContent")
        assert text.replace("\n", "").replace("\xa0", "").isprintable()
        return text

    held_id, _ = put_hostile(site), put_hostile(site)
    browser.visit(f"{url}/?q=<script>")
    assert check().count("<script>") == 4  # The search, the subject, the author and the recipient.
    browser.click(".pick input")
    browser.follow("[value=delete]")
    assert "<script>" in check()
    browser.visit(f"{url}/message/{held_id}")
    assert check().count("<script>") >= 15
    browser.follow("[value=delete]")
    assert "<script>" in browser.one("#outcome").text and check()
    for path in ("/?state=deleted", f"/message/{held_id}", "/overview", "/senders?q=<script>"):
        browser.visit(url + path)
        check()

    assert browser.get_log("browser") == []  # It would show anything that was fetched in vain, or blocked.
