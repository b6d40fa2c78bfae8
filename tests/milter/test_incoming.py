"""What a sender cannot hide behind a megabyte of headers."""

from types import SimpleNamespace

import pytest

from milterd.config import MilterConfig
from milterd.mail.authors import authors_of
from milterd.mail.envelope import Envelope
from milterd.mail.message import read_outline
from milterd.milter.incoming import IncomingMessage


def with_late(*headers):
    pipeline = SimpleNamespace(config=SimpleNamespace(milter=MilterConfig()))
    message = IncomingMessage(pipeline, Envelope(queue_id="Q"), is_exact=True, after_colon=b"")
    for header in headers:
        message.drop_header(*header)
    return message


def test_a_late_from_and_subject_are_still_judged():
    message = with_late(("From", b" boss@bank.example"), ("Subject", b" Pay now"))
    assert authors_of(message.headers) == ["boss@bank.example"]
    assert read_outline(message.split().outline).subject == "pay now"


@pytest.mark.parametrize("name", ["from", "to", "cc", "subject", "reply-to", "content-type"])
def test_a_header_that_would_spoil_a_signature_is_kept_but_not_without_limit(name):
    assert with_late(*[(name.title(), b" x"), ("X-Filler", b" y")] * 2000).headers == [(name, b" x")] * 2
