"""Which parts and links of a message count, and which may count only towards spam."""

import base64

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.mail import body
from milterd.mail.decode import decode_text
from milterd.mail.display import display
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline, split_message
from tests.made_up import read_message
from tests.mail.pages import Grammar
from tests.mail.support import multipart
from tests.rigs import hostile

HTML = b"Content-Type: text/html\n\n"
SPAM = b"claim your casino bonus before midnight, it is guaranteed"


def alternative(*parts):
    return multipart(*parts, kind=b"alternative", boundary=b"a")


def texts(raw):
    message = read_message(raw)
    return message.text, message.doubtful


@pytest.mark.parametrize(
    "raw",
    [
        alternative(b"\nham", b"\nspam"),
        alternative(HTML + b"ham", HTML + b"spam"),
        alternative(HTML + b"ham", multipart(b"\nspam")),
        alternative(multipart(HTML + b"ham"), HTML + b"spam"),
        alternative(HTML + b"spam", b"Content-Type: text/x-unknown\n\nham"),
        alternative(b"\nspam", b"Content-Type: application/pdf\n\nham"),
        b"Content-Type: multipart/mixed; boundary=b\n\n--x\nContent-Type: text/plain\n\nham\n--b\n\nspam\n--b--\n",
        b'Content-Type: multipart/mixed; x="; boundary=x"; boundary=b\n\n--x\n\nham\n--b\n\nspam\n--b--\n',
        b"Content-Type: (a (b)) text / html\n\n<p hidden>ham</p>spam",
        b"Content-Type: text/plain; format=flowed; delsp=yes\n\nsp \nam",
        b"Content-Type: text/plain; charset=utf-16\n\n spam ",
    ],
)
def test_only_what_a_mail_program_shows_is_read(raw):
    assert texts(raw) == ("spam", "")


@pytest.mark.parametrize(
    "aside",
    [
        b"Content-Type: text/html\nContent-Disposition: attachment\n\nham",
        b"Content-Type: application/octet-stream; name=a.HTM\n\n<p>ham",
        b'Content-Type: text/calendar\n\nBEGIN:VEVENT\nSUMMARY;X="a:b":h\n am\nEND:VEVENT',
        b"Content-Type: text/css\n\nham",
        b"Content-Type: message/rfc822\nContent-Disposition: attachment\n\nSubject: s\n\nham",
    ],
)
def test_what_shows_only_on_a_click_is_doubtful(aside):
    assert texts(multipart(aside, b"\nspam")) == ("spam", "ham")


def test_a_resource_of_a_page_is_doubtful():
    assert texts(multipart(HTML + b"spam", HTML + b"ham", kind=b"related")) == ("spam", "ham")


def test_text_for_outlook_alone_is_doubtful_beside_other_text():
    assert texts(HTML + b"<!--[if mso]><p>ham</p><![endif]-->spam") == ("spam", "ham")


def test_styles_for_outlook_are_no_text():
    comments = b"<!--[if mso]><p>ham</p><![endif]--><!--[if mso]><style>td {color: red}</style><![endif]-->"
    assert texts(HTML + comments + b"spam") == ("spam", "ham")


def test_plain_text_after_html_counts_only_if_the_two_agree():
    assert texts(alternative(HTML + b"<p>the same words", b"\nthe same words")) == ("the same words", "")
    assert texts(alternative(HTML + b"one thing", b"\nanother")) == ("", "one thing another")


def test_an_outline_of_tokenizer_2_is_read_for_its_html_version():
    parts = [
        ["text/plain", "", "", "", 1, b"plain"],
        ["text/html", "", "", "", 1, b"rich"],
        ["text/plain", "", "", "", 0, b"footer"],
    ]
    assert read_outline(msgspec.convert([[], parts, []], Outline)).text == "rich footer"


@pytest.mark.parametrize("stray", [b" ", b"\n--\n", b"\n\n__ \n", b"\t!"])
@pytest.mark.parametrize("every", [1, 7, 30])
def test_stray_characters_in_base64_change_nothing(stray, every):
    encoded = base64.b64encode(SPAM)
    damaged = stray.join(encoded[at : at + every] for at in range(0, len(encoded), every))
    assert texts(b"Content-Transfer-Encoding: base64\n\n" + damaged) == (SPAM.decode(), "")


def test_a_lone_carriage_return_in_quoted_printable_hides_nothing():
    assert "casino" in read_message(b"Content-Transfer-Encoding: quoted-printable\n\n=\r" + SPAM + b"\n").text


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("x-gbk", "gbk", "中奖"),
        ("windows-949", "cp949", "당첨"),
        ("X-CP1251", "cp1251", "приз"),
        ("cp932", "cp932", "当選"),
    ],
)
def test_the_labels_that_mail_programs_accept_are_known(label, codec, text):
    assert decode_text(text.encode(codec), label) == text


@pytest.mark.parametrize("label", ["cp037", "utf-32", "utf-7", "iso-2022-kr", "hz-gb-2312", "rot13", "idna", "\0"])
def test_other_labels_leave_ascii_alone(label):
    assert decode_text(b"a+b ~{c", label) == "a+b ~{c"


@given(
    st.lists(st.sampled_from([b"\x1b", b"$", b"(", b".", b"B", b"I", b"J", b"N", b"D", b"\x0e", b"\xff"])).map(b"".join)
)
def test_no_escape_sequence_raises(raw):
    assert decode_text(b"a" + raw, "iso-2022-jp-2").startswith("a")


@pytest.mark.parametrize(
    "target",
    [
        "https://r.example/?u=https%3A%2F%2FEvil.example%2Fgo",
        "https://r.example/?u=https%253A%252F%252Fevil%252Eexample",
        "https://r.example/v2/url?u=https-3A__evil.example_go",
        "https://r.example/amp/s/evil.example/go",
        "https://r.example/?u=a1" + base64.urlsafe_b64encode(b"https://evil.example/go").decode(),
        "http:\\\\%65vil.example",
        "//ev&#105;l.example",
    ],
)
def test_a_link_gives_the_host_that_it_leads_to(target):
    assert "link:evil.example" in read_message(HTML + b'<a href="%s">go</a>' % target.encode()).facts


def test_links_that_nobody_sees_do_not_count_as_facts():
    page = b"<!-- http://a.example --><a hidden href=http://b.example>x</a><a href=http://c.example></a>"
    message = read_message(HTML + page)
    assert (message.facts, message.doubtful_facts) == ([], ["link:c.example"])


def test_a_message_made_of_the_labels_of_images_is_doubtful():
    assert texts(HTML + b'<img alt="casino bonus">') == ("", "casino bonus")
    assert texts(HTML + b'<img alt="logo">the minutes') == ("the minutes", "")


def test_words_inside_pgp_armour_are_still_read():
    assert (
        "casino bonus" in read_message(b"\n-----BEGIN PGP MESSAGE-----\ncasino\nbonus\n-----END PGP MESSAGE-----").text
    )


@pytest.mark.parametrize("text", ["🇫🇷🇩🇪", "🅰️", "[fɪnɪʃɪŋ]", "ғылым"])
def test_flags_and_phonetics_are_no_disguise(text):
    assert read_message(b"\n" + text.encode()).facts == []


def test_a_part_that_cannot_be_read_does_not_cost_the_rest(monkeypatch):
    monkeypatch.setattr(body, "Page", lambda html, budget: 1 / 0)
    message = read_message(multipart(HTML + b"broken", b"\nspam"))
    assert (message.text, message.facts) == ("spam", ["sign:unreadable-part"])


@given(st.integers(), st.lists(st.tuples(st.integers(0), st.sampled_from("<>/\"'\\(){}[];:,!@&#-. \n%é")), max_size=30))
def test_damaged_markup_is_read_without_a_fault(seed, changes):
    page = Grammar(seed).page()
    for position, character in changes:
        page = page[: position % len(page)] + character + page[position % len(page) + 1 :]
    outline = split_message(HTML + page.encode())
    assert "sign:unreadable-part" not in read_outline(outline).facts
    display(outline).text.encode()


@pytest.mark.parametrize("name", hostile.SLOW_MESSAGES)
def test_slow_mail_is_read_without_a_fault(name):
    """How long it takes is the benchmark's business."""
    message = read_message(hostile.SLOW_MESSAGES[name]())
    assert "sign:unreadable-part" not in message.facts
    assert len(message.text) + len(message.doubtful) < 50_000
