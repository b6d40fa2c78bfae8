"""Which mail counts as a reply to the site's own, or as a delivery report about it."""

import pytest

from milterd.mail.authors import author_of
from milterd.mail.envelope import Envelope
from milterd.mail.headers import first_values, split_headers
from milterd.senders import sent

SECRET = b"secret"
ANN, BOB, LIST = "ann@example.test", "bob@example.test", "dev@lists.example"
REPLY = f"From: {LIST}\nIn-Reply-To: <post@example.test>\n\nThanks.\n"
REPORT = f"""From: mailer-daemon@lists.example
Content-Type: multipart/report; report-type=delivery-status; boundary=b

--b
Content-Type: message/delivery-status

Final-Recipient: rfc822; {LIST}
Action: failed

--b
Content-Type: text/rfc822-headers

Message-ID: <post@example.test>
--b--
"""


def envelope_of(sender, recipients):
    return Envelope(queue_id="", sender=sender, recipients={recipient: [] for recipient in recipients})


def hashes_of_post(sender=ANN):
    post = sent.what_to_remember(envelope_of(sender, [LIST]), {"message-id": b"<post@example.test>"}, ANN)
    return set(sent.hashes_of(SECRET, post))


def answers(text, sender, recipients, hashes=None):
    raw, known = text.encode(), hashes or hashes_of_post()
    headers, start = split_headers(raw)
    message = (first_values(headers), author_of(headers), lambda: [raw[start:]])
    return sent.answers(known.__contains__, SECRET, envelope_of(sender, recipients), *message)


def test_a_reply_counts_only_for_the_one_who_wrote_and_from_the_one_who_was_written_to():
    assert answers(REPLY, LIST, [BOB, ANN]) == {ANN: "reply"}
    assert answers(REPLY.replace(LIST, "stranger@lists.example"), LIST, [ANN]) == {}


def test_a_reply_may_go_to_from_where_bounces_go_elsewhere():
    assert answers(REPLY, LIST, [ANN], hashes_of_post("bounces@example.test")) == {ANN: "reply"}


def test_a_report_counts_for_the_one_who_wrote():
    assert answers(REPORT, "", [ANN]) == {ANN: "delivery-report"}


@pytest.mark.parametrize(
    ("text", "sender", "recipients"),
    [
        (REPORT, "", [BOB]),
        (REPORT, "", [ANN, BOB]),
        (REPORT, "postmaster@lists.example", [ANN]),
        (REPORT.replace("multipart/report", "text/plain"), "", [ANN]),
        (REPORT.replace("message/delivery-status", "text/plain"), "", [ANN]),
        (REPORT.replace("Final-Recipient: rfc822; ", ""), "", [ANN]),
        (REPORT.replace("<post@", "<other@"), "", [ANN]),
    ],
)
def test_nothing_else_is_a_report(text, sender, recipients):
    assert answers(text, sender, recipients) == {}


def test_a_hash_that_names_no_writer_counts_for_those_who_have_written_to_that_recipient():
    stored = {sent.message_hash(SECRET, "post@example.test", LIST), sent.correspondent_hash(SECRET, ANN, LIST)}
    assert answers(REPORT, "", [ANN], stored) == {ANN: "delivery-report"}
    assert answers(REPORT, "", [BOB], stored) == {}
