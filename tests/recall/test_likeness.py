import pytest

from milterd.recall.likeness import Traits, reads_alike, why_no_copy
from tests.made_up import CASES, compose
from tests.recall.support import genuine, near_copy, notice

SIGNED = "DKIM-Signature: v=1; d=harbourbank.example; s=a\n"
INVOICE = "Our bank has changed. Please pay the attached invoice into account {} by the end of this week. Kind regards"


def story(name):
    return (CASES / "stories" / f"{name}.eml").read_bytes()


def is_taken(phish, other, same_client=False, is_own_mail=False):
    phish, other = Traits.of(phish), Traits.of(other)
    return reads_alike(phish, other) and not why_no_copy(phish, other, same_client, is_own_mail)


@pytest.mark.parametrize("number", range(6))
def test_a_copy_may_vary_its_name_link_sender_and_subject(number):
    assert is_taken(notice("ann"), near_copy("bartholomew.featherstone", number))


def test_a_copy_from_the_same_sender_and_client_may_change_its_link():
    assert is_taken(notice(), notice(host="new.example"), same_client=True)
    assert not is_taken(notice(), notice(host="new.example"))


def test_a_hosts_own_mail_for_another_tenant_is_no_copy():
    crook, shop = (notice(author="mailer@myshopify.com", host=f"{name}.myshopify.com") for name in ("crook", "shop"))
    assert is_taken(crook, crook) and not is_taken(crook, shop, same_client=True)


def test_a_copy_from_the_same_sender_and_client_may_change_its_tenant():
    assert is_taken(notice(host="one.pages.dev"), notice(host="two.pages.dev"), same_client=True)


def test_text_without_spaces_is_compared_too():
    text = "{}様、お客様のアカウントに不審なアクセスがありました。本日中に登録情報をご確認ください。"
    first, second = (compose("a@x.example", "確認", text.format(name)) for name in ("山田", "佐藤花子"))
    assert is_taken(first, second)


@pytest.mark.parametrize(
    ("phish", "real"),
    [
        (notice(), genuine()),
        (notice(author="alerts@harbourbank.example"), genuine()),
        (notice(host="www.harbourbank.example"), genuine()),
        (notice(host="crook.myshopify.com"), notice(author="orders@shop.example", host="shop.myshopify.com")),
        (genuine(), genuine(headers=SIGNED)),
        (genuine(headers=SIGNED, after="Call +1 808 555 0199."), genuine(headers=SIGNED)),
        (genuine(headers=SIGNED + "Reply-To: x@crook.example\n"), genuine(headers=SIGNED)),
        (story("shared-sender/2-abuse"), story("shared-sender/3-real")),
        (story("replay/3-replayed"), story("replay/1-real")),
    ],
    ids=["look-alike", "forged", "no link", "tenant", "unsigned", "phone", "reply-to", "shared service", "replayed"],
)
def test_the_genuine_message_is_left_even_from_the_same_client(phish, real):
    assert is_taken(phish, phish) and not is_taken(phish, real, same_client=True)


def test_a_message_without_links_must_share_the_sender_or_the_client():
    fraud, real = (compose(f"ap@{name}.example", "Invoice", INVOICE.format(name)) for name in ("vend0r", "vendor"))
    assert not is_taken(fraud, real)
    assert is_taken(fraud, real, same_client=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"subject": "Fwd: Your statement is ready"},
        {"subject": "[EXT] AW: Your statement is ready"},
        {"headers": "In-Reply-To: <1@mail.example>\n"},
        {"before": "Is this real?\n\nFrom: alerts@harbour-secure.example\n"},
    ],
)
def test_a_reply_or_a_report_is_left(changes):
    assert not is_taken(notice(), notice(author="kim@partner.example", **changes))


def test_a_colleagues_pasted_copy_is_left_unless_the_phish_came_from_that_account():
    pasted = notice(author="wes@example.test")
    assert not is_taken(notice(), pasted, is_own_mail=True)
    assert is_taken(notice("ann", author="wes@example.test"), pasted, is_own_mail=True)
