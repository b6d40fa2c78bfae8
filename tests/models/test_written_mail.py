"""The model-written mail that the starter learns from."""

from collections import Counter

import pytest

from scripts.starter_mail import written_mail
from tests.made_up import read_message


@pytest.fixture(scope="module")
def mail():
    return list(written_mail(copies=1))


def test_every_text_has_a_name_of_its_own_and_reads_as_finished_mail(mail):
    assert [name for name, count in Counter(each.text for each in mail).items() if count > 1] == []
    for each in mail:
        message = read_message(each.raw)
        assert message.text and "@" in message.fields, each.text
        assert not {"{", "[[", "]]"} & {*message.subject, *message.text.replace("[[", " [[ ").split()}, each.text


def test_every_language_of_the_spam_has_good_mail_too(mail):
    assert {each.language for each in mail if each.spam} <= {each.language for each in mail if not each.spam}


def test_a_seed_always_gives_the_same_mail(mail):
    assert next(written_mail(copies=1)) == mail[0] != next(written_mail(copies=1, seed=1))
