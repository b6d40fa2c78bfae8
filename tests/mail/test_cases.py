"""Each file in tests/cases/reading, most of them against the control of their group."""

import pytest

from milterd.mail.headers import split_headers
from tests.made_up import CASES, read_message

FOLDER = CASES / "reading"
NAMES = sorted(path.stem for path in FOLDER.glob("*.eml"))
WITH_TESTS_OF_THEIR_OWN = ("text-", "crash-", "attached-svg", "calendar-invite-alternative", "layout-fade-in")
LOANS = "link:cheap-loans.example.net"


def read(name):
    return read_message((FOLDER / f"{name}.eml").read_bytes())


def control_of(name):
    return "layout-outlook-control" if "outlook" in name else name.partition("-")[0] + "-control"


def test_the_files_are_there():
    assert len(NAMES) == 39


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(WITH_TESTS_OF_THEIR_OWN)])
def test_a_case_has_the_words_of_its_control(name):
    message, control = read(name), read(control_of(name))
    assert control.text
    assert (message.subject, message.text, message.doubtful) == (control.subject, control.text, "")
    assert set(control.facts) <= set(message.facts)
    assert "sign:unreadable-part" not in message.facts


@pytest.mark.parametrize("name", ["letters-small-capitals", "letters-enclosed-letters"])
def test_styled_letters_leave_a_sign(name):
    assert read(name).facts == ["sign:look-alike-letters"]


@pytest.mark.parametrize("name", ["layout-fade-in", "layout-outlook-only"])
def test_ordinary_layouts_leave_no_sign(name):
    assert read(name).facts == []


def test_text_that_fades_in_counts_towards_spam():
    assert read("layout-fade-in").doubtful == read("layout-control").text


def test_a_drawings_text_and_links_count_towards_spam():
    message = read("attached-svg")
    assert message.doubtful.startswith("dear homeowner, you have been approved")
    assert message.doubtful_facts == [LOANS]


def test_an_invitation_beside_a_text_counts_towards_spam():
    message = read("calendar-invite-alternative")
    assert (message.text, message.doubtful) == ("you are invited.", read("calendar-control").text)


@pytest.mark.parametrize(
    ("name", "text"), [("text-iso-2022-jp-kana", "キャンペーン当選"), ("text-x-sjis", "当選おめでとうございます")]
)
def test_japanese_comes_out_whole(name, text):
    assert read(name).text.replace(" ", "") == text


def test_a_file_name_is_joined_before_it_is_decoded():
    assert "file:счет.zip" in read("text-rfc2231-split").facts


def test_a_header_may_start_with_dashes_as_it_may_for_postfix():
    headers, _ = split_headers((FOLDER / "crash-held.eml").read_bytes())
    assert headers[-1][0] == "--x"
    assert read("crash-held").gtube
