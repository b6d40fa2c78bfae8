import pytest

from tests.made_up import read_message

PAGE = 'Content-Type: text/html\n\n<a href="{}">Open</a>'
FILE = 'Content-Type: text/html\nContent-Disposition: attachment; filename="{}"\n\n<p>Hello'


def signs(rest, sender="Ann <ann@shop.example>"):
    facts = read_message(f"From: {sender}\nTo: Bob <Bob@Site.example>\n{rest}".encode()).facts
    return [fact.removeprefix("sign:") for fact in facts if fact.startswith("sign:")]


@pytest.mark.parametrize(
    ("sender", "found"),
    [
        ("a@prizes.click", ["unusual-domain"]),
        ("a@click.de", []),
        ("Wells Fargo Alerts <a@wf-alerts.example>", ["borrowed-name"]),
        ("Lowe's <a@rewards.example>", ["borrowed-name"]),
        ("Amazon.de <versand@amazon.de>", []),
        ("Amazon Web Services <a@mail.amazonaws.com>", []),
        ("site.example Support <a@far.example>", ["borrowed-name"]),
        ("site.example Support <a@not-the-site.example>", ["borrowed-name"]),
        ("site.example Support <help@it.site.example>", []),
    ],
)
def test_signs_in_the_sender(sender, found):
    assert signs("\nHello", sender) == found


@pytest.mark.parametrize(
    ("rest", "found"),
    [
        ("Reply-To: Ann <ann7@GMail.com>\n\n", ["free-reply-to"]),
        ("Reply-To: help@mail.shop.example\n\n", []),
        ("Subject: RE: your order\n\n", ["false-reply"]),
        ("Subject: Re: your order\nIn-Reply-To: <1@site.example>\n\n", []),
        ("\nSee http://192.0.2.7/offer", ["nameless-link"]),
        ("\nSee http://192.0.2.7/ and http://a.example/ or http://b.example/", []),
        (PAGE.format("https://login-x.pages.dev/"), ["nameless-link"]),
        (PAGE.format("https://www.prizes.bond/"), ["unusual-domain"]),
        (PAGE.format("https://far.example/login#bob@site.example"), ["address-in-link"]),
        (PAGE.format("https://shop.example/leave?who=bob@site.example#top"), []),
        (FILE.format("payment.shtml"), ["attached-page"]),
        (FILE.format("ATT00001.htm"), []),
    ],
)
def test_signs_in_the_rest(rest, found):
    assert signs(rest) == found


def test_a_free_mailbox_may_ask_for_replies_to_itself():
    assert signs("Reply-To: ann@gmail.com\n\n", "Ann <Ann@gmail.com>") == []


def test_a_message_reads_the_same_whichever_user_it_names():
    first, second = (
        read_message(f"From: a@b.example\nTo: {user}\nCc: x{user}\nSubject: For {user}\n\nDear {user}, hello".encode())
        for user in ("info@site.example", "dana@site.example")
    )
    assert first == second


def test_nor_does_doubtful_text_keep_the_users_address():
    raw = b"To: dana@site.example\nContent-Type: text/html\n\nHello <details>for dana@site.example</details>"
    assert read_message(raw).doubtful == "for @"
