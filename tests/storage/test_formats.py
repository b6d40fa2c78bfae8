"""What a site has stored must open in every later version. These fail when a change would break that."""

import zlib

import msgspec

from milterd.bayes.tokens import tokenize
from milterd.mail.identity import identity_of
from milterd.mail.message import TOKENIZER_VERSION, read_outline
from milterd.mail.outline import split_message
from milterd.samples.reports import stored_outline
from tests.made_up import CASES, case, read_message


def test_a_stored_message_is_still_recognised():
    assert identity_of(split_message(case("08").read_bytes())) == "ca16a61521428f959d65ed89d4695d99"


def test_tokens_change_only_with_the_tokenizers_version():
    tokens = (tokenize(read_message(path.read_bytes()), 20).astype("<u4") for path in sorted(CASES.glob("*.eml")))
    assert (TOKENIZER_VERSION, zlib.crc32(b"".join(array.tobytes() for array in tokens))) == (4, 1469497691)


def test_an_outline_in_the_first_format_is_read():
    parts = [["text/plain", "utf-8", "base64", "", 0, b"aGVsbG8="], ["application/pdf", "", "", "a.pdf", 0, None]]
    stored = zlib.compress(msgspec.msgpack.encode([[["Subject", b" Minutes"]], parts, []]))

    message = read_outline(stored_outline(stored))

    assert (message.subject, message.text) == ("minutes", "hello")
    assert "file:a.pdf" in message.facts
