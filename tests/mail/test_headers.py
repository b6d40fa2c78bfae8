import pytest

from milterd.mail.headers import is_verdict_header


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
