"""What users' moves do, through a real Postfix and a real Dovecot, on a model of the SpamAssassin corpus."""

import grp
import shutil
import time
from contextlib import closing
from email.utils import formatdate

import pytest

from milterd.config import Config
from milterd.corrections.appends import MIGRATION_COPIES
from milterd.storage.site import Site
from tests import made_up
from tests.corrections.office import Office, signed_until
from tests.rigs.dns import Dnsmasq, dkim_records, signed
from tests.rigs.dovecot import ReportingDovecot
from tests.rigs.machine import need_root
from tests.rigs.postfix import Postfix
from tests.senders.site import MailSite
from tests.senders.support import GOOD_CLIENT, OTHER_CLIENT, header, mail_from
from tests.spamd.site import SpamdSite

ANN, BOB, CY, DEE, ELI, FAY = (f"{name}@example.test" for name in ("ann", "bob", "cy", "dee", "eli", "fay"))
REGULAR = "notify@sign.example"
SIGNERS = ("sign.example", "slgn.example", "share.example", "news.example", "supplier.example", "suppiier.example")
MAIN_CF = f"virtual_alias_maps = inline:{{ @catch-all.test={DEE} }}\nvirtual_alias_domains = catch-all.test"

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
PATCH = """> It seems that the rpm does not build since the kernel changed. Has anyone else seen this?

I think the problem is in the perl script. I wrote a patch, which works for me on Debian. It is now in cvs."""
NOTICE = """{name} sent you a document to review and sign.

Hello, could you look over the attached agreement when you have a moment? I think it has the changes that we discussed.
Review the document: https://{domain}/d/{number}

Do not share this message: its link is meant for you alone. Questions about the document go to its sender."""


class Mailboxes(MailSite):
    def __init__(self, daemon, postfix, dns, dovecot):
        super().__init__(daemon, postfix, dns)
        self.dovecot = dovecot

    def folder_of(self, raw, user, to=None, client=OTHER_CLIENT):
        """Send a message, and return the name of the folder that it is filed in."""
        assert self.send(raw, [to or user], client).code == 250
        wanted = header(raw, "Message-ID").encode()

        def search():
            copies = self.dovecot.home(user).glob("Maildir/**/[nc][eu][wr]/*")
            return ["Junk" if ".Junk" in path.parts else "INBOX" for path in copies if wanted in path.read_bytes()]

        return self.daemon.wait_until(search, "the delivery")[0]

    def after_corrections(self, number, act):
        """Return once so many are applied, and the workers use a model that has had the chance to learn them."""
        before = self.daemon.log.count("correction from")
        act()
        self.daemon.wait_until(lambda: self.daemon.log.count("correction from") >= before + number, "the corrections")
        self.rebuild()

    def move_newest(self, source, destination, *users):
        self.after_corrections(len(users), lambda: [self.dovecot.move(user, source, destination) for user in users])


@pytest.fixture(scope="module")
def mail(corpus_original, tmp_path_factory):
    need_root("Dovecot")
    store = shutil.copytree(corpus_original, tmp_path_factory.mktemp("corpus") / "store", symlinks=True)
    with closing(Site(Config(store=str(store)))) as site:
        for days_ago in (9, 5, 2):
            Office(site).deliver(author=REGULAR, days_ago=days_ago)
    with (
        Dnsmasq(dkim_records(*SIGNERS) | {"_dmarc.strict.example": "v=DMARC1; p=reject"}) as dns,
        SpamdSite(store, {"dns": {"nameservers": [dns.nameserver]}}, gid=grp.getgrnam("mail").gr_gid) as daemon,
        ReportingDovecot(daemon) as dovecot,
        Postfix(daemon.address, lmtp=dovecot.lmtp, main_cf=MAIN_CF) as postfix,
    ):
        yield Mailboxes(daemon, postfix, dns, dovecot)


def letter(author, subject, text, **headers):
    raw, domain = mail_from(author, made_up.compose("", subject, text), **headers), author.partition("@")[2]
    return signed(raw, domain) if domain in SIGNERS else raw


def notice(author, number, **headers):
    text = NOTICE.format(name="Robin Hale", domain=author.partition("@")[2], number=number)
    return letter(author, "Please sign: agreement", text, **headers)


def invoice(domain, number):
    return letter(f"billing@{domain}", f"Invoice {number}: payment due", INVOICE.format(number=number, domain=domain))


def test_one_move_on_a_shared_service_blocks_only_the_person_who_abused_it(mail):
    def through_service(person):
        return mail.folder_of(notice("notify@share.example", person, Reply_To=f"{person}@free.example"), FAY)

    assert [through_service("friend"), through_service("crook")] == ["INBOX", "INBOX"]
    mail.move_newest("INBOX", "Junk", FAY)
    assert [through_service("colleague"), through_service("crook")] == ["INBOX", "Junk"]


def test_a_campaign_that_three_users_junk_is_caught_for_the_rest_and_its_genuine_twin_is_not(mail):
    assert [mail.folder_of(notice("notify@slgn.example", 1), user) for user in (ANN, BOB, CY)] == ["INBOX"] * 3
    mail.move_newest("INBOX", "Junk", ANN, BOB, CY)
    authors = ("notify@slgn.example", "desk@other.example", REGULAR)
    assert [mail.folder_of(notice(author, 2), DEE) for author in authors] == ["Junk", "Junk", "INBOX"]
    assert mail.folder_of(mail_from(REGULAR, notice(REGULAR, 3), Subject="Please sign it"), DEE) == "Junk"


def test_a_junked_newsletters_next_issue_is_junk_for_that_user_alone(mail):
    def issue(number):
        return letter("editor@news.example", "Garden Club weekly", NEWSLETTER.format(number=number))

    assert [mail.folder_of(issue(1), user) for user in (CY, ANN)] == ["INBOX", "INBOX"]
    mail.move_newest("INBOX", "Junk", ANN)
    assert [mail.folder_of(issue(2), user) for user in (CY, ANN)] == ["INBOX", "Junk"]


@pytest.mark.parametrize("domain", ["supplier.example", "unsigned.example"])
def test_a_rescue_clears_neither_a_copy_of_the_text_nor_a_colleagues_mail(mail, domain):
    user = f"{domain[0]}@example.test"
    assert mail.folder_of(invoice(domain, 1201), user) == "Junk"
    mail.move_newest("Junk", "INBOX", user)
    assert mail.folder_of(invoice(domain, 1202), user) == "INBOX"
    assert mail.folder_of(invoice("suppiier.example", 1203), user) == "Junk"
    assert mail.folder_of(invoice(domain, 1204), BOB) == "Junk"
    from_elsewhere = mail.folder_of(invoice(domain, 1205), user, client=GOOD_CLIENT)
    assert from_elsewhere == ("INBOX" if domain in SIGNERS else "Junk")


def test_a_move_holds_at_every_address_of_a_catch_all(mail):
    def folder_at(address):
        return mail.folder_of(
            letter("rep@agency.example", "Quick question", "Who looks after your search ranking?"), DEE, address
        )

    assert folder_at("one@catch-all.test") == "INBOX"
    mail.move_newest("INBOX", "Junk", DEE)
    assert folder_at("two@catch-all.test") == "Junk"


def test_one_rescue_mends_a_route_and_a_junked_forgery_teaches_nothing(mail):
    def post(author, user, client=OTHER_CLIENT):
        return mail.folder_of(letter(f"{author}@strict.example", "Re: build problem", PATCH), user, client=client)

    assert post("first", ELI) == "Junk"
    mail.move_newest("Junk", "INBOX", ELI)
    assert [post("second", BOB), post("second", ELI, GOOD_CLIENT), post("second", ELI)] == ["Junk", "Junk", "INBOX"]
    forgery = mail.dovecot.messages(BOB, "Junk")[-1]
    assert "not learned: it was flagged" in mail.daemon.run("learn", "--spam", stdin=forgery).stdout


def test_an_old_newsletter_is_rescued_by_its_expired_signature_and_the_move_can_be_undone(mail):
    user, received = "late@example.test", time.time() - 4 * 86400
    issue = mail_from("weekly@news.example", made_up.compose("", "Issue 7", NEWSLETTER.format(number=7)))
    raw = f"Received: by mx; {formatdate(received)}\n".encode() + signed_until(received + 86400, issue, "news.example")
    mail.dovecot.put(user, "Junk", raw)
    mail.move_newest("Junk", "INBOX", user)
    assert mail.rules(user) == [("allow", "weekly@news.example")]
    again = mail.daemon.run("learn", "--ham", "--reporter", user, "--wait", stdin=raw).stdout
    assert "once a second user or the admin agrees; as before" in again
    assert "1 label and 1 sender rule" in mail.daemon.run("learn", "--undo", "--reporter", user).stdout
    assert mail.rules(user) == []


def test_a_migration_makes_no_rules(mail):
    user = "moving@example.test"
    for number in range(MIGRATION_COPIES + 2):
        assert mail.folder_of(letter(f"{number}@friends.example", "Re: build problem", PATCH), user) == "INBOX"
    *kept, junked = mail.dovecot.messages(user)

    def copy_the_mailbox():
        mail.dovecot.put(user, "INBOX", *kept)
        mail.dovecot.put(user, "Junk", junked)

    mail.after_corrections(len(kept) + 1, copy_the_mailbox)
    assert mail.rules(user) == []


def test_wide_blocks_hold_for_subdomains_and_for_a_network(mail):
    def folder_of(author, client=OTHER_CLIENT):
        return mail.folder_of(letter(author, "Re: build problem", PATCH), CY, client=client)

    mail.daemon.run("senders", "block", "-", stdin=b"@*.flock.example\n203.0.113.0/24\n")
    mail.daemon.wait_until(lambda: folder_of("a@new.flock.example") == "Junk", "the rule")
    assert [folder_of("a@myflock.example"), folder_of("a@myflock.example", "203.0.113.7")] == ["INBOX", "Junk"]
