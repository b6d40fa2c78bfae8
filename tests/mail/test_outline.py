import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.mail.identity import attached_messages
from milterd.mail.outline import MAX_PART_BYTES, MAX_PARTS, split_message
from tests.made_up import case, read_message
from tests.mail.support import in_chunks, multipart

FRAGMENTS = [
    *(
        b"--a\n",
        b"--b\n",
        b"--a--\n",
        b"--b--\n",
        b"--a",
        b"--",
        b"-",
        b"\n",
        b"\r\n",
        b" folded\n",
        b"words ",
        b"\0\xff",
    ),
    *(b"Content-Type: multipart/mixed; boundary=a\n", b'Content-Type: multipart/alternative; boundary="b"\n'),
    *(b"Content-Type: text/html\n", b"Content-Type: message/rfc822\n", b"Content-Type: image/png; name*=utf-8''%e9\n"),
    *(b"Content-Transfer-Encoding: base64\n", b"Content-Transfer-Encoding: quoted-printable\n", b"aGk=\n", b"=4"),
    *(b"Subject: =?utf-7?Q?+2AA-?=\n", b"<p hidden>", b"x" * 1100, b"--" + b"y" * 1100),
]
mime_like = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(b"".join)


@given(st.sampled_from([b"", FRAGMENTS[12] + b"\n"]), mime_like, st.sampled_from([1, 2, 7, 64, 1500]))
def test_chunk_size_does_not_change_the_outline(head, body, size):
    assert in_chunks(head + body, size) == split_message(head + body)


@given(mime_like | st.binary(max_size=200))
def test_any_bytes_can_be_read_and_encoded(raw):
    message = read_message(raw)
    assert len(f"{message.fields}{message.subject}{message.text}{message.facts}".encode()) < 50_000


def test_attachments_keep_their_name_and_type_but_not_their_content():
    attachment = b"Content-Type: application/pdf\nContent-Disposition: attachment;\n filename*0*=utf-8''r%C3%A9;"
    outline = split_message(multipart(attachment + b' filename*1="sume.pdf"\n\nsecret', b"\nhello"))

    assert [(part.type, part.filename, part.body) for part in outline.parts] == [
        ("application/pdf", "résume.pdf", None),
        ("text/plain", "", b"hello\n"),
    ]


@pytest.mark.parametrize(
    "raw",
    [
        b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"claim your bonus now")[:-4],
        b"Content-Transfer-Encoding: base64\n\nY2xh!aW0g*eW91ciBib251cw==\n",
        b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"claim ") + base64.encodebytes(b"your bonus"),
        b"Content-Transfer-Encoding: base64\n\nclaim your bonus\n",
        b"Content-Type: multipart/mixed\n\nclaim your bonus\n",
        b"Content-Type: multipart/mixed; boundary=absent\n\nclaim your bonus\n",
        b"Content-Type: multipart/mixed; boundary=x\n\n"
        b"--y\nContent-Transfer-Encoding: base64\n\nY2xhaW0geW91ciBib251cw==\n",
        b"Content-Type: multipart/mixed; boundary=x\n\n--x\n\nclaim your bonus",
        b"Content-Type: text/plain; charset=punycode\n\nclaim your bonus",
        b" claim your bonus\nSubject: late\n\n",
        multipart(multipart(b"\nfirst", boundary=b"inner").replace(b"--inner--", b""), b"\nclaim your bonus"),
        multipart(b"Content-Type: message/rfc822\n\nSubject: inner\n\nclaim your bonus"),
    ],
)
def test_text_survives_damage(raw):
    assert "claim your bonus" in read_message(raw).text


def test_a_footer_after_base64_is_doubtful_plain_text():
    raw = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"the minutes") + b"____\nThe garden list\n"
    assert (read_message(raw).text, read_message(raw).doubtful) == ("the minutes", "____ the garden list")


def test_the_preamble_and_the_epilogue_are_not_shown():
    raw = multipart(b"\nshown").replace(b"\n\n--b\n", b"\n\nbefore\n--b\n") + b"after\n"
    assert read_message(raw).text == "shown"


def test_past_the_limit_on_parts_the_rest_is_still_read():
    message = read_message(multipart(*[b"Content-Type: image/gif\n\nx"] * (MAX_PARTS + 5), b"\nclaim your bonus"))
    assert "claim your bonus" in message.doubtful
    assert "sign:too-complex" in message.facts


def test_huge_text_parts_are_cut_without_pushing_out_the_next():
    outline = split_message(multipart(*[b"\n" + b"padding " * 300_000] * 3, b"\nclaim your bonus"))
    assert max(len(part.body) for part in outline.parts) == MAX_PART_BYTES
    assert outline.parts[-1].body == b"claim your bonus\n"


@pytest.mark.parametrize("parts_before", [0, 1, 2])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_end_of_a_padded_part_is_doubtful(parts_before, line_end):
    padding = b"Content-Type: text/html\n\n<!--" + b"padding\n" * 140_000 + b"-->"
    raw = multipart(*[padding] * parts_before, padding + b"<p>claim your bonus").replace(b"\n", line_end)

    assert read_message(raw).doubtful.endswith("claim your bonus")
    assert in_chunks(raw, 65_535) == in_chunks(raw, 5000) == split_message(raw)


def test_a_report_gives_up_its_attached_originals():
    first, second = attached_messages(case("13").read_bytes())
    assert read_message(first) == read_message(case("00-base-spam").read_bytes())
    assert read_message(second).subject == "loan approved"


def test_an_original_attached_as_an_encoded_file_is_found():
    original = case("00-base-spam").read_bytes()
    part = b"Content-Type: application/octet-stream; name=a.EML\nContent-Transfer-Encoding: base64\n\n"
    assert attached_messages(multipart(part + base64.encodebytes(original))) == [original]
