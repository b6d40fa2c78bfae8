import base64
import quopri

import pytest

from milterd.mail.identity import as_sample, identity_of
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from tests.made_up import GTUBE, case, compose, message, read_message

SPAM, HAM = case("00-base-spam").read_bytes(), case("00-base-ham").read_bytes()
HIGHLIGHTS = "claim your exclusive casino bonus"


def read_case(prefix):
    return read_message(case(prefix).read_bytes())


def with_body(body):
    return read_message(compose("a@example.com", "s", body))


@pytest.mark.parametrize(("prefix", "base"), [("01", SPAM), ("02", HAM), ("03", SPAM)])
def test_what_filters_and_mailboxes_add_is_not_evidence(prefix, base):
    assert read_case(prefix) == read_message(base)
    assert identity_of(split_message(case(prefix).read_bytes())) == identity_of(split_message(base))


def test_an_old_subject_tag_is_not_evidence():
    assert read_case("05").subject == "re: allotment minutes"


@pytest.mark.parametrize("added", [b"<20270104090000.4A1B2C3D4E@mx.example.com>", b"<202701040900.304900aB012345@mx>"])
def test_a_message_id_that_the_mta_added_changes_nothing(added):
    bare = b"Subject: hello\n\nbody\n"
    delivered = b"Message-Id: %s\nDate: Mon, 04 Jan 2027 09:00:00 +0000\n" % added + bare
    assert read_message(delivered) == read_message(bare)
    assert identity_of(split_message(delivered)) == identity_of(split_message(bare))


def test_a_copied_message_id_does_not_make_the_same_message():
    assert identity_of(split_message(case("04").read_bytes())) != identity_of(split_message(HAM))


def test_a_signature_gives_only_its_domain_and_does_not_crowd_out_the_subject():
    seals = b"ARC-Seal: i=1; b=%s\n" % (b"A" * 900) * 50
    signed = read_message(seals + case("06").read_bytes())
    assert signed.subject == "réclamez votre casino bonus"
    assert "signed:prize.example.com" in signed.facts
    assert "rsa" not in signed.fields


def test_a_link_gives_its_host():
    assert read_case("07").facts == ["link:prize.example.com"]
    html = b'Content-Type: text/html\n\n<a href="https://bank.example@Evil.example/x">pay</a>'
    assert read_message(html).facts == ["link:evil.example"]


def test_hidden_runs_are_not_words():
    assert read_case("08").text == read_message(SPAM).text


def test_a_zero_size_layout_and_a_preview_line_are_no_disguise():
    assert read_case("09").text == read_message(HAM).text
    assert read_case("09").facts == []


def test_much_hidden_text_is_a_sign():
    raw = b"Content-Type: text/html\n\nbuy<div hidden>%s</div>" % (b"garden " * 200)
    assert read_message(raw).facts == ["sign:hidden-text"]


def test_disguised_words_match_their_plain_forms_and_leave_a_sign():
    assert read_case("10").text == read_message(SPAM).text
    assert {"sign:invisible-characters", "sign:look-alike-letters"} <= set(read_case("10").facts)


@pytest.mark.parametrize(
    "text",
    ["соседи скоро уберут сор", "می\u200cخواهم", "καλημέρα", "déjà vu", "it-отдел", "tnfα nf-κb δt 10kω smsка", "नमस्ते"],
)
def test_real_text_in_other_scripts_is_left_alone(text):
    assert (with_body(text).text, with_body(text).facts) == (text, [])


def test_latin_letters_inside_a_russian_word_are_undone():
    assert with_body("pacсылка").text == "рассылка"


def test_chinese_is_cut_into_characters_whatever_its_charset():
    first, second = set(read_case("11a").text.split()), set(read_case("11b").text.split())
    assert len(first & second) >= 20


def test_readable_words_survive_raw_bytes_and_an_unknown_charset():
    assert read_case("12").subject.startswith("réunion")
    assert "watering rota" in read_case("12").text


def test_the_html_alternative_is_read_and_the_plain_one_is_not():
    raw = (
        b"Content-Type: multipart/alternative; boundary=b\n\n--b\n\ngarden\n--b\nContent-Type: text/html\n\n%s\n--b--\n"
    )
    assert read_message(raw % b"<p>casino").text == "casino"
    assert read_message(raw % b"").text == "garden"


@pytest.mark.parametrize(
    "filler",
    [
        " \n" * 40_000,
        "\u200c\u00a0" * 20_000,
        "." * 60_000,
        "lorem ipsum dolor " * 4000,
        b" ".join(message(False, n)[-200:] for n in range(200)).decode(),
    ],
    ids=["space", "preview padding", "dots", "repeated words", "prose"],
)
def test_filler_put_first_does_not_use_up_the_budget(filler):
    assert set(HIGHLIGHTS.split()) <= set(with_body(f"{filler} {HIGHLIGHTS}").text.split())


def test_filler_on_both_sides_does_not_either():
    assert HIGHLIGHTS in with_body(f"{'lorem ipsum ' * 4000} {HIGHLIGHTS} {'lorem ipsum ' * 4000}").text


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1", "utf-16"])
@pytest.mark.parametrize(
    ("encoding", "encode"), [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)]
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_encoding_changes_nothing(charset, encoding, encode, line_end):
    text = "Réunion jeudi, à côté de la serre. " * 5
    head = f"Subject: s\nContent-Type: text/plain; charset={charset}\nContent-Transfer-Encoding: {encoding}\n\n"
    raw = (head.encode() + encode(text.encode(charset))).replace(b"\n", line_end)
    assert read_message(raw) == read_message(b"Subject: s\n\n" + text.encode())


def test_gtube_is_found_anywhere_in_the_text():
    assert read_message(GTUBE.replace(b"\n\n", b"\n\n" + b"words " * 9000) + b"more " * 9000).gtube
    assert not read_message(SPAM).gtube


def test_a_sample_is_bounded_and_reads_as_the_message_does():
    outline = split_message(b"Received: by relay\nX-Note: of some length\n" * 10_000 + SPAM)
    names = [name for name, _ in as_sample(outline).headers]
    assert 1000 < names.count("X-Note") < 2000
    assert "Received" not in names
    assert read_outline(as_sample(outline)) == read_outline(outline)


def test_a_character_cut_between_encoded_words_is_mended():
    assert read_message(b"Subject: =?utf-8?Q?caf=C3?=\n =?utf-8?Q?=A9?= noir\n\n").subject == "café noir"


def test_html_may_name_its_own_charset():
    assert (
        read_message(b"Content-Type: text/html\n\n" + "<meta charset=koi8-r>привет".encode("koi8-r")).text == "привет"
    )


@pytest.mark.parametrize("offset", range(0, 60, 7))
def test_a_link_in_a_long_text_keeps_its_host_wherever_it_lies(offset):
    words = [f"word{number}" for number in range(1000)]
    text = " ".join(words)[: 950 + offset] + f"\nhttps://lists.example.org/{'x' * 60}\n" + " ".join(words[::-1])
    facts = read_outline(split_message(f"Subject: long\n\n{text}".encode())).facts

    assert facts == ["link:lists.example.org"]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("See www.lure.example/offer now", ["www.lure.example"]),
        ("(www.lure.example) or http://www.other.example/", ["www.lure.example", "www.other.example"]),
        ("awww.so.cute, ann@www.example.org, /var/www.old.d and www.", []),
    ],
)
def test_an_address_that_starts_with_www_is_a_link_as_in_a_mail_program(text, hosts):
    assert with_body(text).facts == [f"link:{host}" for host in hosts]
