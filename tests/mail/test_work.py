"""Whatever a header or a file name holds, reading it takes time in proportion to its length."""

import struct
import time

import pytest

from milterd.mail.authors import authors_of
from milterd.mail.outline import split_message

LIGATURE = "\ufdfa".encode()  # Normalising makes eighteen characters of it.


def seconds_for(raw):
    started = time.process_time()
    authors_of(split_message(raw).headers)
    return time.process_time() - started


def archive(name_length, content, entries):
    entry = b"PK\3\4" + b"a" * 22 + struct.pack("<HH", name_length, 0) + content
    return b"Content-Type: application/zip\n\n" + entry * entries


@pytest.mark.parametrize("opening", [b'\\"', b"\\(", b'\\"<'])
@pytest.mark.parametrize(("name", "size", "copies"), [(b"Content-Type", 60_000, 1), (b"From", 3990, 10)])
def test_what_is_opened_again_and_again_is_not_searched_for_its_end_each_time(opening, name, size, copies):
    assert seconds_for(b"%b: %b\n" % (name, opening * (size // len(opening))) * copies + b"\ntext") < 0.08


def test_a_parameter_is_still_read_after_a_quote_that_never_closes():
    assert split_message(b'Content-Type: text/plain; a=b"; charset=koi8-r\n\ntext').charset == "koi8-r"


@pytest.mark.parametrize(
    "make",
    [
        lambda: archive(0x7F7F, "é".encode(), 3000),
        lambda: archive(0x7F7F, LIGATURE * 20, 1500),
        lambda: archive(98, LIGATURE * 32 + b".a", 90_000),
    ],
    ids=["overlapping", "overlapping and expanding", "expanding"],
)
def test_names_outside_ascii_are_paid_for(make):
    assert seconds_for(make()) < 1.2


def test_an_archive_of_many_such_names_is_still_listed():
    name = "写真/二〇二六年の夏休み/海辺の家族.jpg".encode()
    assert split_message(archive(len(name), name, 2 * 40_000)).flaws == []
