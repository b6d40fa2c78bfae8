"""Keeping and editing a message, without sockets."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.filtering.buffer import MEMORY_BYTES, Buffer
from milterd.filtering.edits import Edits
from milterd.mail.headers import is_verdict_header, split_headers
from milterd.spamd.mail import Mail
from milterd.spamd.protocol import Refusal

OURS = {"X-Milterd": "ours"}
SEPARATOR = b"From ann@example.net Mon Jan  4 09:00:00 2027\n"


def processed(raw, edits, folder=None):
    with closing(Buffer(folder)) as buffer:
        buffer.write(raw)
        mail = Mail(buffer, 10)
        return mail.edited(edits, headers_only=False) + b"".join(buffer.pieces(mail.end_of_headers))


lines = st.sampled_from(
    [b"To: bob", b"X-Spam-Flag: NO", b"x-spam-flag : a", b"\tfolded", b"", b"no field", b"A:\xff\0"]
)
messages = st.lists(st.tuples(lines, st.sampled_from([b"\n", b"\r\n", b"\r", b""])).map(b"".join)).map(b"".join)


@given(messages)
def test_adding_a_header_changes_no_other_byte(rest):
    raw = b"Subject: hello\n" + rest

    assert processed(raw, Edits(add=OURS)) == b"X-Milterd: ours\n" + raw


@given(messages)
def test_removing_headers_leaves_the_others_and_the_body(rest):
    raw = b"Subject: hello\n" + rest
    headers, body = split_headers(raw)
    kept = [header for header in headers if not is_verdict_header(header[0].lower())]
    remove = [("x-spam-flag", position) for position in range(len(headers) - len(kept), 0, -1)]

    result = processed(raw, Edits(remove))

    assert split_headers(result)[0] == kept
    assert result[split_headers(result)[1] :] == raw[body:]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"To: bob\r\n\r\nhi\r\n", b"X-Milterd: ours\r\nTo: bob\r\n\r\nhi\r\n"),
        (SEPARATOR + b"To: bob\r\n\r\nhi", SEPARATOR + b"X-Milterd: ours\r\nTo: bob\r\n\r\nhi"),
        (b"From : ann\n\nhi", b"X-Milterd: ours\nFrom : ann\n\nhi"),
        (b"\xef\xbb\xbfTo: bob\n\nhi", b"X-Milterd: ours\nTo: bob\n\nhi"),
        (b" only text\n", b"X-Milterd: ours\n\n only text\n"),
        (b"\nonly text\n", b"X-Milterd: ours\n\nonly text\n"),
        (b"", b"X-Milterd: ours\n\n"),
    ],
)
def test_our_headers_go_first_with_the_messages_own_line_ends(raw, expected):
    assert processed(raw, Edits(add=OURS)) == expected


def test_the_first_subject_is_replaced_or_one_is_added():
    edits = Edits(subject="tag a\n\tb")

    assert processed(b"subject: a\r\n b\r\nSubject: c\r\n\r\n", edits) == b"subject: tag a\r\n\tb\r\nSubject: c\r\n\r\n"
    assert processed(b"To: bob\n\nhi", Edits(subject="tag")) == b"Subject: tag\nTo: bob\n\nhi"


@pytest.mark.parametrize("padding", [b"To: bob\n" * 70_000, b"To: " + b"b" * (1 << 20) + b"\n"], ids=["many", "long"])
def test_headers_too_large_to_check_are_not_passed_as_checked(tmp_path, padding):
    with pytest.raises(Refusal, match="too large"):
        processed(padding + b"X-Spam-Flag: NO\n\nhi", Edits(add=OURS), tmp_path)


def test_a_large_message_goes_to_a_file_with_no_name(tmp_path):
    with closing(Buffer(tmp_path)) as buffer:
        for number in range(20):
            buffer.write(bytes([number]) * (MEMORY_BYTES // 8))

        assert b"".join(buffer.pieces(0)) == b"".join(bytes([number]) * (MEMORY_BYTES // 8) for number in range(20))
        assert list(tmp_path.iterdir()) == []
