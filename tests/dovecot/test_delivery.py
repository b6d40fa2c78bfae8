"""Each mailbox decides for itself, through a real Postfix and a real Dovecot."""

import itertools
import os
import re
import signal
import time
from contextlib import closing

import pytest

from milterd.config import Config
from milterd.senders import rules
from milterd.senders.published import Published, about
from milterd.storage.layout import Store
from milterd.storage.site import Site
from tests import made_up
from tests.rigs.dns import Dnsmasq, dkim_records, signed
from tests.rigs.dovecot import ReportingDovecot
from tests.rigs.machine import nobodys_directory
from tests.rigs.postfix import Postfix
from tests.senders.support import header, mail_from, reason

ALIASES = {"shopping": "ann", "team": "ann bob", "sales": "sam", "orders": "holly", "boss": "boss deputy"}
_TABLE = ", ".join(f"{{ {alias}@example.test = {users} }}" for alias, users in ALIASES.items())
MAIN_CF = f"myorigin = example.test\nrecipient_delimiter = +\nvirtual_alias_maps = inline:{{ {_TABLE} }}"
_numbers = itertools.count(500_000)


def at(user):
    return f"{user}@example.test"


@pytest.fixture(scope="module")
def settings():
    levels = {"sales": {"tag_at": 50}, "lena": {"tag_at": 50}, "orders": {"quarantine_at": 5}}
    with Dnsmasq(dkim_records("shop.example")) as dns:
        yield {
            "policy": {"recipients": {at(user): own for user, own in levels.items()}, "tag_subject": True},
            "dns": {"nameservers": [dns.nameserver]},
            "quarantine": {"smtp": "127.0.0.1:1"},
        }


class Mailboxes:
    def __init__(self, site, dovecot, postfix):
        self.site, self.dovecot, self.postfix = site, dovecot, postfix

    def send(self, author, spam, *to, before=b""):
        """Send a new signed message, and return its number."""
        number = next(_numbers)
        raw = mail_from(sender := f"{author}@shop.example", made_up.message(spam, number), X_Number=f"n{number}")
        assert self.postfix.send(before + signed(raw, "shop.example"), sender, list(map(at, to))).code == 250
        return number

    def copy(self, number, user):
        """Return the folder in which the user gets the message, and their copy."""

        def find():
            for path in self.dovecot.home(user).glob("Maildir/**/[nc][eu][wr]/*"):
                if b"X-Number: n%d" % number in (raw := path.read_bytes()):
                    return "Junk" if ".Junk" in path.parts else "INBOX", re.sub(rb"\n[ \t]+", b" ", raw)
            return None

        return self.dovecot.wait_until(find, f"message {number} for {user}")

    def folders(self, author, spam, *to, of=()):
        number = self.send(author, spam, *to)
        return [self.copy(number, user)[0] for user in of or to]

    def wait_for_rule(self, author, recipient):
        def is_published():
            published = Published(Store(self.site.store))
            published.refresh()
            return published.rules([f"{author}@shop.example"], [recipient])

        self.site.wait_until(is_published, "the rule")
        # A worker looks for new rules ten times a second.
        probe = signed(mail_from(f"{author}@shop.example", made_up.message(True, 1)), "shop.example")
        to = [recipient or at("anyone")]
        self.site.wait_until(lambda: "reason=" in self.site.send(probe, recipients=to).header("X-Milterd"), "its use")

    def rule(self, kind, author, user=None):
        site, recipient = Site(Config(store=str(self.site.store))), at(user) if user else ""
        rules.set_rules(site, kind, [f"{author}@shop.example"], recipient, made_by="root")
        site.close()
        self.wait_for_rule(author, recipient)

    def move(self, author, spam, user, by=None):
        """The user gets a message, and moves it to the other folder."""
        source, target = ("Junk", "INBOX") if spam else ("INBOX", "Junk")
        assert self.folders(author, spam, by or user, of=[user]) == [source]
        self.dovecot.move(at(user), source, target)
        self.wait_for_rule(author, at(user))


@pytest.fixture(scope="module")
def mail(site):
    with (
        closing(Site(Config(store=str(site.store)))) as stored,
        stored.database.lock("trainer"),  # The moves must not change the model, so that only their rules show.
        ReportingDovecot(site, "recipient_delimiter = +") as dovecot,
        Postfix(site.address, lmtp=dovecot.lmtp, main_cf=MAIN_CF) as mta,
    ):
        site.wait_until(lambda: about(Store(site.store), "sent"), "the site's key")
        yield Mailboxes(site, dovecot, mta)


def test_one_users_rescue_lets_the_sender_in_for_that_user_alone(mail):
    mail.move("rescued", True, "boss")

    number = mail.send("rescued", True, "boss", "bob")

    (folder, own), (other_folder, other) = (mail.copy(number, user) for user in ("boss", "bob"))
    assert (folder, header(own, "X-Spam-Flag"), reason(own)) == ("INBOX", "", "allowed:dkim")
    assert (header(own, "X-Spam-Score"), header(own, "X-Spam-Status")[:3]) == ("0.0", "No,")
    assert (other_folder, header(other, "X-Spam-Flag"), reason(other)) == ("Junk", "YES", "")
    assert b"X-Milterd-Ask" not in own + other
    assert header(other, "Subject") == f"***SPAM*** {header(own, 'Subject')}"
    assert mail.folders("rescued", True, "boss", of=["boss", "deputy"]) == ["INBOX", "Junk"]


def test_a_block_holds_in_company_and_at_every_address(mail):
    mail.move("pest", False, "ann")

    assert mail.folders("pest", False, "ann", "bob") == ["Junk", "INBOX"]
    assert header(mail.copy(mail.send("pest", False, "bob", "ann"), "ann")[1], "Subject").startswith("***SPAM*** ")
    assert mail.folders("pest", False, "team", of=["ann", "bob"]) == ["Junk", "INBOX"]
    assert mail.folders("pest", False, "ann+lists", of=["ann"]) == ["Junk"]


def test_a_rescue_at_an_alias_holds_there_even_against_holding(mail):
    mail.move("offers", True, "ann", by="shopping")
    assert mail.folders("offers", True, "shopping", of=["ann"]) == ["INBOX"]

    mail.move("other", False, "holly", by="orders")
    mail.move("offers", True, "holly")
    assert mail.folders("offers", True, "orders", of=["holly"]) == ["INBOX"]


def test_a_move_never_outranks_the_admins_block(mail):
    mail.move("banned", True, "cy")
    mail.rule("block", "banned")

    assert mail.folders("banned", False, "cy") == ["Junk"]
    assert mail.folders("banned", False, "cy", "bob") == ["Junk", "Junk"]


def test_levels_hold_for_a_mailbox_and_for_the_alias_that_was_written_to(mail):
    assert mail.folders("anyone", True, "lena", "bob") == ["INBOX", "Junk"]
    assert mail.folders("anyone", True, "sales", of=["sam"]) == ["INBOX"]

    mail.move("shows-the-alias", False, "sam", by="sales")
    assert mail.folders("anyone", True, "sales", "bob", of=["sam", "bob"]) == ["INBOX", "Junk"]


@pytest.mark.parametrize(
    "spelling", ["<@relay.test:dee@example.test>", "<dee(c)@example.test>", "<Dee <DEE>>", "<dee>"]
)
def test_no_spelling_of_the_recipient_dodges_a_block(mail, spelling):
    mail.rule("block", "speller", "dee")
    number = next(_numbers)
    with mail.postfix.connect() as session:
        session.mail("speller@shop.example")
        assert session.docmd("RCPT", f"TO:{spelling}")[0] == 250
        session.data(mail_from("speller@shop.example", made_up.message(False, number), X_Number=f"n{number}").decode())

    assert mail.copy(number, "dee")[0] == "Junk"
    mail.site.wait_for_log(r": tag .* to=<dee@example.test> reason=blocked")


def test_a_mailbox_decides_among_more_recipients_than_a_ticket_can_name(mail):
    reply = mail.site.send(made_up.message(True, 7), recipients=[at("lena"), *map(at, range(2000))])
    ours = "".join(f"{edit.name}:{edit.value}\n" for edit in reply.edits if edit.kind == "add")
    number = next(_numbers)

    mail.dovecot.deliver(at("lena"), ours.encode() + b"X-Number: n%d\n\nhello\n" % number)

    assert (reply.header("X-Spam-Flag"), mail.copy(number, "lena")[0]) == ("YES", "INBOX")


def headers_with_a_ticket(mail):
    reply = mail.site.send(made_up.message(True, 7), recipients=[at("lena"), at("bob")])
    return "".join(f"{name}: {reply.header(name)}\n" for name in ("X-Spam-Flag", "X-Milterd", "X-Milterd-Ask")).encode()


def test_a_ticket_that_a_sender_copies_or_changes_earns_nothing(mail):
    mail.rule("block", "copier", "lena")
    genuine = headers_with_a_ticket(mail)
    assert b"bob" not in genuine

    number = mail.send("stranger", False, "bob", before=genuine)
    assert mail.copy(number, "bob")[0] == "INBOX"
    for headers, folder in (
        (genuine, "INBOX"),
        (re.sub(rb"Ask: ....", b"Ask: AAAA", genuine), "Junk"),
        (b"X-Milterd: probability=1 ref=0123456789abcdef\n" + genuine, "Junk"),
    ):
        number = next(_numbers)
        mail.dovecot.deliver(at("lena"), headers + b"X-Number: n%d\n\nhello\n" % number)
        assert mail.copy(number, "lena")[0] == folder


def test_a_mailboxs_answer_never_takes_back_another_filters_flag(mail):
    """A later filter may add one, or a sender may copy a ticket while milterd is down."""
    mail.rule("block", "disliked", "dan")
    reply = mail.site.send(mail_from("disliked@shop.example", made_up.message(False, 8)), recipients=[at("bob")])
    ours = "".join(f"{name}: {reply.header(name)}\n" for name in ("X-Milterd", "X-Milterd-Ask"))
    number = next(_numbers)

    mail.dovecot.deliver(at("bob"), f"{ours}X-Spam-Flag: YES\nX-Number: n{number}\n\nhello\n".encode())

    assert mail.copy(number, "bob")[0] == "Junk"
    mail.site.wait_for_log(f"ref={reply.header('X-Milterd').partition('ref=')[2]} is not spam for bob")


def test_the_headers_decide_soon_if_milterd_does_not_answer(mail):
    raw, number = headers_with_a_ticket(mail), next(_numbers)
    worker, started = mail.site.children[0], time.monotonic()
    os.kill(worker, signal.SIGSTOP)
    try:
        mail.dovecot.deliver(at("lena"), raw + b"X-Number: n%d\n\nhello\n" % number)
    finally:
        os.kill(worker, signal.SIGCONT)

    assert time.monotonic() - started < 9  # Dovecot itself would give up after ten seconds.
    assert mail.copy(number, "lena")[0] == "Junk"


def test_spam_does_not_reach_a_users_own_rules_unless_they_opt_out(mail):
    home = nobodys_directory(mail.dovecot.home("oli"))
    (home / ".dovecot.sieve").write_text('require ["fileinto", "mailbox", "copy"]; fileinto :copy :create "Seen";')

    assert mail.folders("anyone", True, "oli") == ["Junk"]
    assert not (home / "Maildir/.Seen").exists()

    mail.dovecot.put(at("oli"), "Keep spam in inbox")
    assert mail.folders("anyone", True, "oli") == ["INBOX"]
    assert mail.dovecot.wait_for_mail(at("oli"), "Seen")


def test_a_move_by_upload_counts_but_a_mail_programs_own_filter_makes_no_rule(mail):
    mail.copy(mail.send("filtered", False, "mia"), "mia")
    with mail.dovecot.login(at("mia")) as session:
        session.select("INBOX")
        session.store("*", "+FLAGS", "Junk")
    mail.dovecot.move(at("mia"), "INBOX", "Junk")
    _, uploaded = mail.copy(mail.send("uploaded", False, "mia"), "mia")

    mail.dovecot.put(at("mia"), "Junk", uploaded)

    mail.wait_for_rule("uploaded", at("mia"))
    assert mail.folders("uploaded", False, "mia") == ["Junk"]
    assert mail.folders("filtered", False, "mia") == ["INBOX"]
