"""What admins and users ask for, through a real Postfix, a real name server and spamc."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import made_up
from tests.rigs.dns import Dnsmasq, signed
from tests.rigs.machine import LOOPBACK, free_port
from tests.rigs.mail import HAM, SPAM
from tests.rigs.postfix import Postfix
from tests.senders.site import ANN, BOB, MAIN_CF, MailSite
from tests.senders.support import GOOD_CLIENT, header, mail_from, reason, zone
from tests.spamd.site import SpamdSite

HELD, STRICT = "held@example.test", "strict@example.test"
LEVELS = {HELD: {"quarantine_at": 5}, STRICT: {"reject_at": 5}}


@pytest.fixture(scope="module")
def mail(trained_original, tmp_path_factory):
    store, port = shutil.copytree(trained_original, tmp_path_factory.mktemp("mail") / "s", symlinks=True), free_port()
    with Dnsmasq(zone() | {"_dmarc.bank.example": "v=DMARC1; p=none"}) as dns:
        settings = {
            "policy": {"recipients": LEVELS},
            "quarantine": {"smtp": f"{LOOPBACK}:{port}"},
            "dns": {"nameservers": [dns.nameserver]},
        }
        with SpamdSite(store, settings) as daemon, Postfix(daemon.address, release_port=port, main_cf=MAIN_CF) as mta:
            yield MailSite(daemon, mta, dns)


def is_junk(copy):
    return header(copy, "X-Spam-Flag") == "YES"


def points(copy):
    return float(header(copy, "X-Spam-Score"))


def test_a_customers_reply_to_our_offer_is_trusted_and_a_strangers_copy_of_its_id_is_not(mail):
    offer = mail_from(STRICT, SPAM)
    mail.write(offer, "buyer@supplier.example")

    def reply(author):
        raw = mail_from(author, SPAM, In_Reply_To=header(offer, "Message-ID"))
        return signed(raw, author.partition("@")[2])

    untrusted = mail.receive(reply("x@evil.example"))
    trusted = mail.soon("reply", lambda: reply("buyer@supplier.example"), STRICT)
    assert (is_junk(untrusted), reason(untrusted)) == (True, "")
    assert points(trusted) == pytest.approx(max(points(untrusted) - 10, 0), abs=1)
    assert mail.send(reply("x@evil.example"), [STRICT]).code == 550
    assert mail.send(reply("buyer@supplier.example"), [STRICT]).code == 250


def test_postfixs_own_report_about_our_message_is_trusted(mail):
    mail.write(mail_from(BOB, made_up.GTUBE), "nobody@nowhere.example")
    report = mail.postfix.wait_for_mail(BOB)[-1].partition(b"\nDate:")
    assert mail.postfix.send(b"Date:" + report[2], "", [BOB]).code == 250  # It now comes from outside.
    assert reason(mail.postfix.wait_for_mail(BOB, 2)[-1]) == "delivery-report"
    mail.postfix.send(b"Date:" + report[2].replace(b"nobody@", b"stranger@"), "", [BOB])
    assert reason(mail.postfix.wait_for_mail(BOB, 3)[-1]) == ""


def test_an_allow_rule_needs_proof_and_other_mail_needs_none(mail):
    mail.daemon.run("senders", "allow", "@mail.bank.example")
    spammy = mail_from("offers@mail.bank.example", SPAM)
    assert points(mail.soon("allowed:dkim", lambda: signed(spammy, "bank.example"))) == 0
    large = spammy + b"Claim your casino bonus today.\n" * 40_000
    assert reason(mail.receive(signed(large, "bank.example", canonicalize="simple/simple"), STRICT)) == "allowed:dkim"
    forged = mail.receive(spammy)
    assert (is_junk(forged), reason(forged)) == (True, "allow-ignored:no-proof")
    mail.daemon.wait_for_log(r": tag .* reason=allow-ignored:no-proof$")
    assert "allow-ignored:no-proof" in mail.daemon.run("trace", "offers@mail.bank.example").stdout

    asked = mail.dns.queries
    assert "rsa._domainkey.bank.example" in asked
    mail.receive(signed(mail_from("offers@mail.bank.example", HAM), "bank.example"))
    mail.receive(signed(mail_from("x@evil.example", SPAM), "evil.example"))
    assert [name for name in mail.dns.queries[len(asked) :] if not name.startswith("_dmarc.")] == []


def test_dead_dns_tags_but_does_not_reject_and_delays_nobody_else(mail):
    mail.daemon.run("senders", "allow", "a@strict.example")
    spam = mail_from("a@strict.example", SPAM)
    mail.soon("allowed:dkim", lambda: signed(spam, "strict.example"), STRICT)
    raw = signed(spam, "strict.example", "ed")  # Its key is in no cache.
    before = len(mail.postfix.delivered(STRICT))
    mail.dns.signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(8) as threads:
            waiting = [threads.submit(mail.send, raw, [STRICT]) for _ in range(8)]
            assert not is_junk(mail.receive(mail_from("friend@friends.example", HAM)))
            assert [reply.result().code for reply in waiting] == [250] * 8
    finally:
        mail.dns.signal(signal.SIGCONT)
    copies = mail.postfix.wait_for_mail(STRICT, before + 8)[before:]
    assert {(is_junk(copy), reason(copy)) for copy in copies} == {(True, "allow-ignored:dns-failed")}


def test_a_sender_that_one_recipient_blocks_is_held_for_that_one_and_unmarked_for_the_other(mail):
    mail.daemon.run("senders", "block", "pest@pests.example", "--for", HELD)
    mail.daemon.run("senders", "block", "pest@pests.example", "--for", STRICT)
    assert points(mail.soon("blocked", lambda: mail_from("pest@pests.example", HAM), STRICT)) == 5.0

    copy = mail.receive(mail_from("pest@pests.example", HAM), ANN, HELD)
    assert (is_junk(copy), reason(copy)) == (False, "")
    assert "pest@pests.example" in mail.daemon.run("quarantine", "list").stdout
    assert mail.postfix.delivered(HELD) == []


def test_junking_a_forgery_of_the_bank_spares_the_banks_own_mail(mail):
    mail.move(mail.receive(mail_from("alerts@bank.example", made_up.message(True, 5000))), "spam", "ann")

    statement = mail_from("alerts@bank.example", HAM, To=ANN)
    assert is_junk(mail.soon("blocked-unverified:no-proof", lambda: statement))
    genuine = mail.receive(signed(statement, "bank.example")), mail.receive(statement, client=GOOD_CLIENT)
    assert [(is_junk(copy), reason(copy)) for copy in genuine] == [(False, "")] * 2


def test_a_sender_whom_only_spf_proves_is_blocked_by_a_move_unless_the_user_has_written_to_it(mail):
    mail.write(mail_from(ANN, HAM), "help@shop.example")
    for author in ("ads@shop.example", "help@shop.example"):
        mail.move(mail.receive(mail_from(author, made_up.message(False, 5001)), client=GOOD_CLIENT), "spam", ANN)

    assert is_junk(mail.soon("blocked", lambda: mail_from("ads@shop.example", HAM), client=GOOD_CLIENT))
    assert ("block", "help@shop.example") not in mail.rules(ANN)
    assert reason(mail.receive(mail_from("help@shop.example", SPAM), client=GOOD_CLIENT)) == "correspondent:spf"
    assert reason(mail.receive(mail_from("help@shop.example", SPAM))) == "correspondent-ignored:no-proof"
    assert reason(mail.receive(mail_from("help@shop.example", SPAM), BOB, client=GOOD_CLIENT)) == ""
