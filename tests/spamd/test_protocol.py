"""The request parser, without sockets."""

import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.spamd import protocol
from milterd.spamd.protocol import COMMANDS, PIECE_BYTES, Code, Refusal, read_request, told_label
from tests.spamd.site import request


def parse(raw, size=None):
    """Return (request, message), or the refusal's reply."""
    pieces, size = [], size or len(raw) or 1
    try:
        found = read_request(b"", (raw[at : at + size] for at in range(0, len(raw), size)), pieces.append)
        return found, b"".join(pieces)
    except Refusal as refusal:
        return refusal.reply()


fragments = st.sampled_from(
    [
        *(b"\r\n", b"\n", b"\r", b":", b"User: ann\r\n", b"Compress: zlib\r\n", b"Content-length: 5\r\n"),
        *(b"Content-length: 0\n", b"content-LENGTH:", b"x" * 3000, b"X: y\r\n" * 60, zlib.compress(b"hello" * 50)),
    ]
)
starts = st.sampled_from([b"", b"CHECK SPAMC/1.5\r\n", b"TELL SPAMC/1.3\n", b"PING SPAMC/1.2"])


@given(starts, st.lists(fragments | st.binary(max_size=12), max_size=8), st.integers(1, 9))
def test_any_bytes_give_one_result_whole_or_in_tiny_pieces(start, rest, size):
    raw = start + b"".join(rest)

    result = parse(raw)

    assert result is not None
    assert parse(raw, size) == result
    if isinstance(result, bytes):
        assert result.endswith(b"\r\n")
        assert result[:-2].decode().isprintable()


@given(st.sampled_from(COMMANDS[1:]), st.binary(max_size=300), st.integers(1, 400), st.booleans(), st.integers(1, 9))
def test_a_message_arrives_unchanged(command, content, repeats, packed, size):
    message = content * (repeats if packed else 1)
    raw = request(command, zlib.compress(message), "Compress: zlib") if packed else request(command, message)

    for found, received in (parse(raw), parse(raw, size)):
        assert (found.command, found.version, received) == (command, (1, 5), message)


def test_without_a_length_the_message_runs_to_the_end():
    assert parse(b"CHECK SPAMC/1.2\nuser:  Ann \n\nhello")[1] == b"hello"


def test_ping_is_whole_at_its_first_line():
    assert read_request(b"PING SPAMC/1.2\r\n", iter(pytest.fail, None), print).command == "PING"


@pytest.mark.parametrize(
    ("raw", "code", "words"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", 76, "bad request line"),
        (request("LEARN"), 76, "bad request line"),
        (request("CHECK", b"", "no colon"), 76, "header line"),
        (request("CHECK", b"", "Content-length: 1"), 76, "repeated"),
        (request("CHECK", b"", "X: " + "y" * 5000), 76, "over 4096 bytes"),
        (request("CHECK", b"", *["X: y"] * 100), 76, "over 100 header lines"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", 76, "number of bytes"),
        ("CHECK SPAMC/1.5\r\nContent-length: ²\r\n\r\n".encode(), 76, "number of bytes"),
        (b"CHECK SPAMC/1.5\r\nContent-length: %b\r\n\r\n" % (b"9" * 4000), 65, "256 MiB"),
        (b"CHECK SPAMC/1.5\r\nUser: ann\r\n", 76, "before the blank line"),
        (request("CHECK", b"hello")[:-1], 76, "is 5, but 4 bytes came"),
        (request("CHECK", b"hello", "Compress: gzip"), 76, "use zlib"),
        (request("CHECK", b"hello", "Compress: zlib"), 76, "not valid zlib"),
        (request("CHECK", zlib.compress(b"hello")[:-2], "Compress: zlib"), 76, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_its_cause(raw, code, words):
    reply = parse(raw).decode()

    assert reply.startswith(f"SPAMD/1.0 {code} ")
    assert words in reply


def test_the_size_limit_holds_for_packed_and_for_unmeasured_messages(monkeypatch):
    monkeypatch.setattr(protocol, "MAX_MESSAGE_BYTES", 1 << 20)
    pieces = []

    with pytest.raises(Refusal, match="over the limit"):
        read_request(request("CHECK", zlib.compress(bytes(8 << 20)), "Compress: zlib"), iter([]), pieces.append)

    assert max(map(len, pieces)) <= PIECE_BYTES
    assert sum(map(len, pieces)) <= 1 << 20
    assert b"over the limit" in parse(b"CHECK SPAMC/1.2\r\n\r\n" + bytes(2 << 20), PIECE_BYTES)


@pytest.mark.parametrize(
    ("headers", "label"),
    [
        (["Message-class: spam", "Set: local"], True),
        (["Message-class: Spam", "Set: remote,local"], True),
        (["Message-class: ham", "Set: local", "Remove: remote"], False),
        (["Remove: local"], None),
    ],
)
def test_tell_gives_a_label(headers, label):
    assert told_label(parse(request("TELL", b"", *headers))[0]) is label


@pytest.mark.parametrize(
    "headers",
    [
        [],
        ["Set: local"],
        ["Message-class: spam", "Set: remote"],
        ["Message-class: spam", "Set: local", "Remove: local"],
    ],
)
def test_a_tell_without_one_clear_label_is_refused(headers):
    with pytest.raises(Refusal) as refusal:
        told_label(parse(request("TELL", b"", *headers))[0])

    assert refusal.value.code == Code.EX_PROTOCOL
