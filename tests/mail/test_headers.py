import pytest

from milterd.mail.headers import is_verdict_header
from milterd.mail.outline import split_message


@pytest.mark.parametrize(
    "name",
    [
        *("X-Spam", "X-Spam-Flag", "X-Spamd-Result", "X-Bogosity", "X-Milterd", "X-Rspamd-Action", "X-DSPAM-Result"),
        *("X-CRM114-Status", "X-MailScanner", "X-MailScanner-SpamCheck", "X-Example-Org-MailScanner-SpamScore"),
    ],
)
def test_the_verdict_headers_of_other_filters_are_known(name):
    assert is_verdict_header(name.lower())


@pytest.mark.parametrize("name", ["X-Spammer", "X-Mailer", "Subject", "X-Rspamdx", "MailScanner", "X-NoMailScanner"])
def test_other_headers_are_not_taken_for_verdicts(name):
    assert not is_verdict_header(name.lower())


@pytest.mark.parametrize(
    ("subject", "declared", "codec"),
    [
        ("Счёт за март", "windows-1251", "cp1251"),
        ("Счёт за март", "koi8-r", "koi8-r"),
        ("Счёт за март", "windows-1251", "utf-8"),
        ("発注書", "iso-2022-jp", "iso-2022-jp"),
        ("Réunion", "utf-8", "cp1252"),
        ("Réunion", "utf-16", "cp1252"),
    ],
)
def test_an_unencoded_header_is_read_in_the_declared_charset(subject, declared, codec):
    head = b"Subject: %b\nContent-Type: multipart/mixed; boundary=b\n\n" % subject.encode(codec)
    outline = split_message(head + b"--b\nContent-Type: text/plain; charset=%b\n\ntext" % declared.encode())
    assert outline.header_text("subject") == subject
