"""Blocklists: what they flag through Postfix, and what is made of a list that cannot be believed."""

import pytest

from milterd.config import Config, DnsConfig
from milterd.dangers.checks import Checks, Inquiry
from milterd.dangers.troubles import troubles
from milterd.doctor.senders import check_resolver
from milterd.errors import MilterdError
from milterd.mail.envelope import Envelope
from milterd.storage.layout import Store
from milterd.system.threads import TimeLimit
from tests.dangers.site import ANN, letter
from tests.senders.proof.zone import GOOD_CLIENT, LISTED_CLIENT, OTHER_CLIENT, RELAY

KIM = "kim@far.example"


def test_a_listed_client_is_tagged_also_behind_the_relay(mail):
    recorded = f"Received: from a (a [{LISTED_CLIENT}]) by old.example\n".encode()
    assert mail.verdict(letter(KIM), client=LISTED_CLIENT) == "blocklist"
    assert mail.verdict(recorded + letter(KIM), client=RELAY) == "blocklist"
    assert mail.verdict(recorded + letter(KIM)) == ""


@pytest.mark.parametrize(
    ("author", "link", "expected"),
    [
        ("a@lure.example", "", "blocklist"),
        ("a@Mail.LURE.example", "", "blocklist"),
        (KIM, "https://lure.example/a", "blocklist"),
        (KIM, "http://a.b.Lure.example:8080/", "blocklist"),
        (KIM, "https://far.example@lure.example/", "blocklist"),
        (KIM, "https://bad.pages.example/", "blocklist"),
        (KIM, "https://xn--bcher-kva.example/", "blocklist"),
        (f"{KIM}, a@lure.example", "", "blocklist"),
        ("a@bücher.example", "", "blocklist"),
        (KIM, "https://bücher.example/", "blocklist"),
        (KIM, "https://lure.example./", "blocklist"),
        (KIM, "HTTP://LURE.EXAMPLE?a=1#b", "blocklist"),
        (KIM, " ".join(f"https://{name}.example/" for name in (*"abcdefghij", "lure")), "blocklist"),
        ('"lure.example" <kim@far.example>', "", ""),
        ("lure.example@far.example", "", ""),
        (KIM, "https://lure.example@far.example/", ""),
        (KIM, "https://lure.example.far.example/", ""),
        (KIM, "https://good.pages.example/", ""),
        (KIM, "https://allure.example/", ""),
        (KIM, "https://far.example/lure.example", ""),
    ],
)
def test_a_listed_host_in_from_or_in_a_link_is_tagged(mail, author, link, expected):
    assert mail.verdict(letter(author) + f"\n{link}\n".encode()) == expected


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ('<a href="https://lure.example/">https://far.example/</a>', "blocklist"),
        ('<a href="https://lure&#46;example/">The minutes</a>', "blocklist"),
        ('<a href="https://%6Cure.example/">The minutes</a>', "blocklist"),
        ('<a href="https://far.example/">The minutes</a><!-- https://lure.example/ -->', ""),
    ],
)
def test_a_link_in_a_page_counts_by_where_it_leads(mail, page, expected):
    assert mail.verdict(letter(KIM, Content_Type="text/html") + page.encode()) == expected


def test_a_correspondent_stays_trusted_when_only_a_listing_makes_their_mail_spam(mail):
    friend = "friend@brand0.example"
    with mail.daemon.connect(client_address="127.0.0.1") as client:
        client.send(letter(ANN, friend), sender=ANN, recipients=[friend])

    def verdict():
        return mail.verdict(letter(friend) + b"\nhttps://lure.example/\n", client=GOOD_CLIENT)

    mail.daemon.wait_until(lambda: verdict() == "correspondent,blocklist", "the correspondent to be known")


def config_with(dns, tmp_path, **lists):
    return Config(store=str(Store(tmp_path).create().path), dns=DnsConfig((dns.nameserver,), **lists))


def dangers_of(config, client):
    checks, envelope = Checks(config, Store(config.store)), Envelope(queue_id="", client_address=client)
    inquiry = Inquiry(checks, envelope, [("From", KIM.encode())], tuple, needs_proof=False)
    inquiry.seek_dangers(())
    return inquiry.findings(TimeLimit(10)).dangers


def test_an_ipv6_client_is_asked_for_and_a_private_one_is_not(dns, tmp_path):
    config = config_with(dns, tmp_path, client_blocklists=("clients.example",))
    assert [danger.detail for danger in dangers_of(config, "2001:db8::1")] == [
        "2001:db8::1 is listed by clients.example"
    ]
    assert dangers_of(config, "10.1.2.3") == ()
    assert "3.2.1.10.clients.example" not in dns.queries


@pytest.mark.parametrize("setting", ["client_blocklists", "domain_blocklists"])
@pytest.mark.parametrize(
    ("zone", "said"),
    [
        *((f"{name}.example", "refuses to answer") for name in ("refusing", "blocked", "parked")),
        ("everything.example", "lists everything"),
    ],
)
def test_a_list_that_cannot_be_believed_flags_nothing_and_is_reported(dns, tmp_path, setting, zone, said):
    config = config_with(dns, tmp_path, **{setting: (f"{'k' * 26}.{zone}",)})
    assert dangers_of(config, OTHER_CLIENT) == ()
    ((cause, _),) = troubles(config)
    assert f"blocklist {zone} {said}" in cause
    assert [finding.message for finding in check_resolver(config) if finding.level == "warning"] == [cause]


def test_doctor_checks_the_test_entries(dns, tmp_path):
    lists = {"client_blocklists": ("clients.example", "domains.example"), "domain_blocklists": ("domains.example",)}
    assert [finding.level for finding in check_resolver(config_with(dns, tmp_path, **lists))] == [
        *("ok", "ok", "warning", "ok")
    ]


@pytest.mark.parametrize("text", ["zen", "bl.example=127.0.0.2", "bl.example*2", "https://bl.example", "127.0.0.1"])
def test_only_a_zone_is_taken_for_a_blocklist(text):
    with pytest.raises(MilterdError, match=r"dns\.client_blocklists"):
        DnsConfig(client_blocklists=(text,))
