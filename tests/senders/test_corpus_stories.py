"""The commonest tickets, on a model of the SpamAssassin corpus, with moves made in a real Dovecot."""

import grp
import shutil

import pytest
from tests.spamd.test_dovecot import ReportingDovecot

from tests import made_up
from tests.rigs import corpora
from tests.rigs.dns import signed
from tests.rigs.machine import need_root
from tests.rigs.postfix import Postfix
from tests.senders.site import ANN, BOB, CY, MAIN_CF, MailSite
from tests.senders.support import header, mail_from
from tests.spamd.site import SpamdSite

INVOICE = """Dear Customer,

Please find your invoice {number} for this month's order. The total amount of $3,603.00 is now due. Please remit payment
by wire transfer to our bank account within 10 days to receive your 2% discount. Click here to pay online by credit
card: http://www.{domain}/pay?{number}

Thank you for your business!
Accounts Receivable, Supplier Ltd"""
NEWSLETTER = """Hello gardeners,

In issue {number}: pruning roses before the frost, which bulbs to plant now, and a reader's question about compost. Our
autumn meeting is on Thursday in the library.

You get this because you subscribed at http://news.example/."""


class Mailboxes(MailSite):
    def __init__(self, daemon, postfix, dns, dovecot):
        super().__init__(daemon, postfix, dns)
        self.dovecot = dovecot

    def folder_of(self, raw, user):
        """Send a message, and return the name of the folder that it is filed in."""
        assert self.send(raw, [user]).code == 250
        wanted = header(raw, "Message-ID").encode()

        def search():
            folders = ("INBOX", "Junk")
            return [name for name in folders if any(wanted in copy for copy in self.dovecot.messages(user, name))]

        return self.daemon.wait_until(search, "the delivery")[0]

    def move_newest(self, user, source, destination):
        """Return once the move has made its rule, and the workers use a model that has had the chance to learn it."""
        before = self.rules(user)
        self.dovecot.move(user, source, destination)
        self.daemon.wait_until(lambda: self.rules(user) != before, "the move's rule")
        self.rebuild()


@pytest.fixture(scope="module")
def mail(corpus_original, tmp_path_factory, dns):
    need_root("Dovecot")
    store = shutil.copytree(corpus_original, tmp_path_factory.mktemp("corpus") / "store", symlinks=True)
    with (
        SpamdSite(store, {"dns": {"nameservers": [dns.nameserver]}}, gid=grp.getgrnam("mail").gr_gid) as daemon,
        ReportingDovecot(daemon) as dovecot,
        Postfix(daemon.address, lmtp=dovecot.lmtp, main_cf=MAIN_CF) as postfix,
    ):
        yield Mailboxes(daemon, postfix, dns, dovecot)


def letter(author, subject, text, **headers):
    return mail_from(author, made_up.compose("", subject, text), **headers)


def test_a_customers_reply_reaches_the_inbox(mail):
    offer = letter(ANN, "Our offer", "Here it is.")
    mail.write(offer, "buyer@customer.example")

    def reply(author):
        text = INVOICE.format(number=1, domain="customer.example")
        return letter(author, "Re: Our special offer", text, In_Reply_To=header(offer, "Message-ID"))

    assert mail.folder_of(reply("x@evil.example"), ANN) == "Junk"
    mail.daemon.wait_until(lambda: mail.folder_of(reply("buyer@customer.example"), ANN) == "INBOX", "a trusted reply")


def test_a_junked_newsletters_next_issue_is_junk_for_that_user_alone(mail):
    def issue(number):
        text, leave = NEWSLETTER.format(number=number), "<http://news.example/u>"
        return signed(letter("editor@news.example", "Garden Club weekly", text, List_Unsubscribe=leave), "news.example")

    assert [mail.folder_of(issue(1), user) for user in (CY, ANN)] == ["INBOX", "INBOX"]
    mail.move_newest(ANN, "INBOX", "Junk")
    assert [mail.folder_of(issue(2), user) for user in (CY, ANN)] == ["INBOX", "Junk"]


def test_a_rescue_does_not_clear_a_look_alike_and_outlasts_170_reports_of_spam(mail):
    def invoice(domain, number):
        text = INVOICE.format(number=number, domain=domain)
        return signed(letter(f"billing@{domain}", f"Invoice {number}: payment due", text), domain)

    def folders(number):
        return [mail.folder_of(invoice(domain, number), BOB) for domain in ("suppiier.example", "supplier.example")]

    assert folders(1201) == ["Junk", "Junk"]
    mail.move_newest(BOB, "Junk", "INBOX")
    assert folders(1202) == ["Junk", "INBOX"]

    unseen = [entry for entry in corpora.split(corpora.entries("spamassassin"), "holdout")[1] if entry.is_spam]
    for entry in unseen[:170]:
        mail.daemon.spamc(entry.read(), "-L", "spam", "-u", BOB)
    mail.rebuild()
    assert folders(1203) == ["Junk", "INBOX"]
