"""Recipients with their links, and logins that are limited to some recipients: each sees and decides only their own."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from milterd.decisions import history
from milterd.decisions.records import Record, new_reference
from milterd.mail.addresses import Scope
from milterd.quarantine import links
from milterd.quarantine.reviewers import Reviewer
from milterd.samples import samples
from milterd.samples.reports import Rank, Reporter
from milterd.senders import rules
from milterd.web import actions, logins
from milterd.web.app import create_app
from tests.quarantine.support import DAY, decide, listed, put
from tests.web.support import PASSWORD, PHONE, page_in_thread, path_for

ANN, BOB = "ann@example.test", "bob@example.org"
SHARED = f"From: shop@example.net\nTo: {ANN}\nCc: {BOB}\nX-Original-To: {BOB}\nSubject: For both\n\ncasino prize\n"
BOBS_SECRETS = re.compile("bob|private|friend", re.IGNORECASE)


@pytest.fixture
def mail(site):
    """Ann and Bob share one message. Bob has a near copy of it, and a rule, for himself."""
    rules.set_rules(site, "allow", ["friend@example.net"], BOB, made_by=BOB)
    shared = put(site, SHARED.encode(), to=[BOB, ANN], age=10, proof="dkim")
    return shared, put(site, SHARED.replace("For both", "Private").encode(), to=[BOB], age=10)


def stored(site):
    """Return all that the page can change."""
    with site.database.reading() as connection:
        found = rules.list_rules(connection), samples.count(connection)
    digests = [links.wants_digest(site, Reviewer.recipient(address)) for address in (ANN, BOB)]
    return found, digests, listed(site, recipient=ANN), listed(site, recipient=BOB)


def try_every_route(site, visitor, prefix, bobs_id, csrf):
    """Ask each route below `prefix` for Bob's mail and rules, and yield its rule and the answer."""
    target = {"sender": "friend@example.net", "recipient": BOB, "kind": "block", "undo": bobs_id, "wanted": "yes"}
    forms = [target | {"action": action, "id": bobs_id} for action in ("release", "confirm", "delete")]
    forms += [target | {"action": "delete"} | more for more in ({"family": bobs_id}, {"agreed": "yes", "ids": bobs_id})]
    queries = [{}, {"q": BOB}, {"q": "private"}, {"family": bobs_id}, {"state": "deleted"}, {"held_id": bobs_id}]
    for rule in create_app(site, "").app.url_map.iter_rules():
        if rule.endpoint in ("static", "access.logout", "access.login", "recipients.new_link") or bool(prefix) != (
            "link" in rule.arguments
        ):
            continue
        path = rule.rule.replace("/my/<link>", prefix).replace("<held_id>", bobs_id).replace("<path:stray>", "x")
        for query in queries if "GET" in rule.methods else []:
            yield rule.rule, query, visitor.get(path, query_string=query)
        for form in forms if "POST" in rule.methods else []:
            if rule.endpoint != "senders.add" or not prefix:  # With a link, it sets a rule for the link's own address.
                yield rule.rule, form, visitor.post(path, data=form | {"csrf": csrf}, follow_redirects=True)


@pytest.mark.parametrize("who", ["link", "login"])
def test_no_route_shows_or_changes_what_is_anothers(site, visit, listener, mail, who):
    visitor, prefix = visit(), path_for(site, ANN) if who == "link" else ""
    if who == "login":
        logins.set_password(site, "carol", PASSWORD, ["@example.test"])
        visitor.log_in("carol")
    before, csrf = stored(site), visitor.hidden_fields(prefix + "/")["csrf"]

    answers = list(try_every_route(site, visitor, prefix, mail[1], csrf))

    assert len({rule for rule, _, _ in answers}) >= 9
    for rule, sent, answer in answers:
        page = answer.text.replace(prefix, "")
        for value in sent.values():  # A page may repeat what it was sent.
            page = page.replace(value, "").replace(value.replace("@", "%40"), "")
        assert answer.status_code < 500 and not BOBS_SECRETS.search(page), (rule, sent)
    assert stored(site) == before and not listener.received
    shared_page = visitor.get(f"{prefix}/message/{mail[0]}").text.replace(prefix, "")
    assert "casino" in shared_page and not BOBS_SECRETS.search(shared_page) and "Similar" not in shared_page


@pytest.mark.parametrize("fault", ["expired", "altered", "cut", "revoked"])
def test_no_route_accepts_a_bad_link(site, admin, listener, mail, fault):
    good = path_for(site, BOB)
    middle = len(good) // 2
    prefix = {
        "expired": path_for(site, BOB, now=time.time() - (links.LINK_DAYS + 1) * DAY),
        "altered": good[:middle] + ("B" if good[middle] == "A" else "A") + good[middle + 1 :],
        "cut": good[:-3],
        "revoked": good,
    }[fault]
    csrf = admin.hidden_fields(good + "/")["csrf"]
    if fault == "revoked":
        links.revoke(site, Scope.of([BOB]))
    before = stored(site)

    answers = [answer for _, _, answer in try_every_route(site, admin, prefix, mail[1], csrf)]
    answers.append(admin.post(prefix + "/digest-off", data={"List-Unsubscribe": "One-Click"}))

    assert len(answers) > 40 and {answer.status_code for answer in answers} == {403}
    title = "This link has expired" if fault == "expired" else "This link does not work"
    assert all(title in answer.text and not BOBS_SECRETS.search(answer.text) for answer in answers)
    assert stored(site) == before and not listener.received


def test_a_link_opens_nothing_that_needs_a_login(site, visit):
    visitor, prefix = visit(), path_for(site, ANN)

    assert visitor.get(prefix).status_code == 200 and not visitor.is_logged_in()
    assert visitor.get(prefix + "/overview").location == prefix + "/"
    assert visitor.get("/overview", query_string={"link": prefix.removeprefix("/my/")}).status_code == 303


def test_opening_a_link_changes_nothing_but_a_mail_programs_unsubscribe_does(site, visit, mail):
    visitor, prefix, before = visit(), path_for(site, ANN), stored(site)

    for path in ("/", "/settings", "/digest-off", f"/message/{mail[0]}", f"/act?action=delete&row_id={mail[0]}"):
        visitor.get(prefix + path, follow_redirects=True)
    assert visitor.post(prefix + "/act", data={"action": "delete", "id": mail[0]}).status_code == 403
    assert visitor.post(prefix + "/digest-off").status_code == 400
    assert stored(site) == before

    assert visitor.post(prefix + "/digest-off", data={"List-Unsubscribe": "One-Click"}).status_code == 200
    assert stored(site)[1] == [False, True]


def test_a_recipient_is_not_told_a_logins_name(site, visit, mail):
    logins.set_password(site, BOB, PASSWORD)
    bob, ann, prefix = visit(), visit(), path_for(site, ANN)
    bob.log_in(BOB)
    form = {"action": "delete", "id": mail[0], "kind": "block", "sender": "@example.net", "recipient": ANN}
    for path in ("/act", "/senders/add"):
        bob.post(path, data=bob.hidden_fields("/senders") | form)

    pages = [ann.get(prefix + path) for path in ("/?state=deleted", f"/message/{mail[0]}", "/settings")]
    pages.append(ann.post(prefix + "/act", data=ann.hidden_fields(prefix + "/settings") | form, follow_redirects=True))

    assert all("by your mail admin" in page.text and BOB not in page.text for page in pages)


def test_a_limited_login_is_not_told_an_address_outside_its_limits(site, visit, mail):
    decide(site, "delete", mail[0], reviewer=Reviewer.limited(BOB, [ANN, BOB]))
    logins.set_password(site, "carol", PASSWORD, ["@example.test"])
    carol = visit()
    carol.log_in("carol")

    page = carol.get("/?state=deleted").text

    assert "by another admin" in page and BOB not in page


def test_a_link_works_below_the_path_of_web_url_without_web_proxy(site, visit, mail):
    prefix = path_for(site, ANN)

    def stylesheet(given):
        page = visit().get(prefix, headers={"X-Forwarded-Prefix": given}).text
        return re.search(r'href="(\S*)/static/page.css', page)[1]

    assert [stylesheet(given) for given in ("/milterd", "/other", "")] == ["/milterd", "", ""]


def test_releases_that_hang_leave_the_page_to_others(site, visit, listener, mail, monkeypatch):
    monkeypatch.setattr(actions, "_releases", threading.Semaphore(1))
    monkeypatch.setattr(actions, "_WAIT_SECONDS", 0)
    has_come, may_answer = threading.Event(), threading.Event()
    listener.answer = lambda *_: has_come.set() or (may_answer.wait(60) and "250 ok")

    def act(address, action):
        visitor, prefix = visit(), path_for(site, address)
        form = visitor.hidden_fields(prefix + "/") | {"action": action, "id": mail[0]}
        return visitor.post(prefix + "/act", data=form, follow_redirects=True).text

    with ThreadPoolExecutor() as pool:
        anns = pool.submit(act, ANN, "release")
        assert has_come.wait(60)
        bobs = act(BOB, "release"), act(BOB, "delete")
        may_answer.set()

    assert "nothing was released" in bobs[0] and "Deleted 1 message" in bobs[1] and "Released 1" in anns.result()
    assert actions._releases.acquire(blocking=False)


def test_a_recipient_is_told_of_a_fault_but_not_of_the_sites_files(site, visit, mail, caplog):
    ann, prefix = visit(), path_for(site, ANN)
    form = ann.hidden_fields(prefix + "/") | {"action": "release", "id": mail[0]}
    (site.store.held_indexed / mail[0]).write_bytes(b"")

    pages = [ann.post(prefix + "/act", data=form, follow_redirects=True), ann.get(f"{prefix}/message/{mail[0]}")]

    assert all("ask your mail admin" in page.text and str(site.store.path) not in page.text for page in pages)
    assert "is damaged" in caplog.text


def test_a_limited_login_teaches_as_a_user_and_its_overview_counts_only_its_own(site, visit, mail):
    logins.set_password(site, "carol", PASSWORD, ["@example.test"])
    history.add_records(
        site,
        [Record(new_reference(), "", "", "", "", [to], "", "", "pass", "", 0.5, "", 0) for to in (ANN, BOB, BOB)],
    )
    carol = visit()
    carol.log_in("carol")

    carol.post("/act", data=carol.hidden_fields("/") | {"action": "release", "id": mail[0]})

    with site.database.reading() as connection:
        assert [reporter for reporter, _ in samples.reporters(connection)] == [Reporter(Rank.USER, "carol")]
    assert (listed(site, recipient=ANN), set(listed(site, recipient=BOB))) == ([], set(mail))
    page = carol.get("/overview").text
    assert ": 1 passed" in page and "<h2>Held now</h2><b>0</b>" in page
    assert "Model generations" not in page and str(site.store.path) not in page


def test_a_recipient_does_everything_on_a_phone(site, listener, browser, mail):
    unwanted = put(site, to=[ANN], score=20.0)
    browser.resize(*PHONE, touch=True)
    with page_in_thread(site) as url:
        browser.visit(url + path_for(site, ANN))
        assert browser.ids() == [mail[0], unwanted] and browser.fits_width()

        browser.tap(".row + .row [value=delete]")
        browser.tap("[name=undo]")
        browser.tap(".row + .row .open")
        assert browser.fits_width() and not re.search("log-odds|ham|points", browser.one("main").text)
        browser.tap("#sender [value=block]")
        browser.tap("[value=delete]")
        browser.tap(".row [value=release]")
        assert "to your mailbox; from now on, mail from shop@example.net is allowed" in browser.one("#outcome").text

        browser.tap(".top [href$=settings]")
        assert sorted(browser.texts(".rule .tag")) == ["Allowed", "Blocked"] and browser.fits_width()
        browser.tap(".rule:has(.block) button")
        browser.tap("#digest button")
        assert browser.texts("#digest h2") == ["The daily email is off"]

    (all_rules, _), digests, anns, bobs = stored(site)
    assert [(rule.sender, rule.kind) for rule in all_rules if rule.recipient == ANN] == [("shop@example.net", "allow")]
    assert (digests, anns, set(bobs)) == ([False, True], [], set(mail))
    assert [received.recipients for received in listener.received] == [[f"RCPT TO:<{ANN}>"]]
