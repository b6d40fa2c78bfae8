import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.mail.readable import readable

ORDINARY = {
    "Persian": "می\u200cخواهید",
    "Hebrew": "\u200fפרס של \u200e$5,000\u200f. \u202bהצעה\u202c",
    "Arabic with a Latin name": "\u2067مرحبا \u2066Ann\u2069\u2069",
    "Hindi": "क्\u200dया",
    "Thai": "วันนี้\u200bรับ",
    "soft hyphens": "Son\xadder\xadan\xadge\xadbot",
    "emoji": "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 \U0001fae8",
    "a flag": "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "spaces": "50\xa0% 1\u202f000\u3000円",
    "a pasted number": "Call \u202a+1 555 0100\u202c",
    "a newsletter's padding": "Big savings\u200c\xa0\u200c\xa0\u034f ",
}
DECEIVING = {
    "invoice\u202efdp.exe": r"invoice\u202efdp.exe",
    "שלום \u202dabc": r"שלום \u202dabc",
    "Pay\u200b\u200dPal": r"Pay\u200b\u200dPal",
    "bank.\u2060example": r"bank.\u2060example",
    "ка\u200cзино": "ка\\u200cзино",
    "\u2067exe. 1 pdf": r"\u2067exe. 1 pdf",
    "hi\U000e0041": r"hi\U000e0041",
    "a\x1b[2J\r\n\x9b\u2028\udcff": r"a\x1b[2J\r\n\x9b\u2028\udcff",
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_writing_stays_as_it_is(kind):
    assert readable(ORDINARY[kind]) == ORDINARY[kind]


def test_what_deceives_is_spelled_out():
    assert {text: readable(text) for text in DECEIVING} == DECEIVING


def test_a_piece_is_judged_by_its_line():
    assert readable("\u200f!", line="שלום\u200f!") == "\u200f!"


@given(st.text(st.characters(codec=None)))
def test_the_result_is_one_line_that_can_be_encoded(text):
    assert len(readable(text).encode().decode().splitlines()) <= 1
