"""Each trick for blinding the filter, played on the held-out spam of a public corpus that the model catches."""

import base64
import re
import string
from functools import cache
from html import escape

import pytest

from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.scale import TAG_AT
from milterd.mail.display import display
from milterd.mail.headers import split_headers
from milterd.mail.outline import split_message
from tests.made_up import read_message
from tests.rigs import corpora

PLAIN, HTML = "Content-Type: text/plain; charset=utf-8\n", "Content-Type: text/html; charset=utf-8\n"
ATTACHED = "Content-Disposition: attachment; filename=a\n"
SMALL_CAPITALS = str.maketrans(string.ascii_lowercase, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ")
ENCLOSED = {ord(letter): 0x1F170 + number for number, letter in enumerate(string.ascii_lowercase)}
MOST_SPAM = 300


def parts(kind, *children, boundary="b"):
    body = "".join(f"--{boundary}\n{child}\n" for child in children)
    return f"Content-Type: multipart/{kind}; boundary={boundary}\n\n{body}--{boundary}--\n"


def page(template):
    return lambda spam, ham: f"{HTML}\n" + template.replace("HAM", escape(ham)).replace("SPAM", escape(spam))


def encoded(text, charset="utf-8"):
    return base64.encodebytes(text.encode(charset)).decode()


def invitation(text):
    line = "DESCRIPTION:" + text.replace("\\", "").replace("\n", "\\n")
    folded = "\n ".join(line[at : at + 70] for at in range(0, len(line), 70))
    return f"Content-Type: text/calendar; charset=utf-8\n\nBEGIN:VEVENT\n{folded}\nEND:VEVENT\n"


TRICKS = {
    "a codec that crashes": lambda spam, ham: f"Organization: =?iso-2022-jp-2?Q?=1B.J=1BNa?=\n{PLAIN}\n{spam}",
    "a charset that no program has": lambda spam, ham: f"Content-Type: text/plain; charset=cp037\n\n{spam}",
    "a byte-order mark": lambda spam, ham: f"{PLAIN}Content-Transfer-Encoding: base64\n\n{encoded(spam, 'utf-16')}",
    "spaces in base64": lambda spam, ham: f"{PLAIN}Content-Transfer-Encoding: base64\n\n{' '.join(encoded(spam))}",
    "a comment": lambda spam, ham: f"{PLAIN}Content-Transfer-Encoding: (x) base64\n\n{encoded(spam)}",
    "padded soft breaks": lambda spam, ham: (
        f"{PLAIN}Content-Transfer-Encoding: quoted-printable\n\n"
        + re.sub(r"([a-z]{2})", "\\1= \n", spam.replace("=", "=3D"))
    ),
    "two HTML versions": lambda spam, ham: parts("alternative", page("HAM")(spam, ham), page("SPAM")(spam, ham)),
    "a nested version": lambda spam, ham: parts(
        "alternative", page("HAM")(spam, ham), parts("mixed", f"{PLAIN}\n{spam}", boundary="c")
    ),
    "plain spam after HTML": lambda spam, ham: parts("alternative", page("HAM")(spam, ham), f"{PLAIN}\n{spam}"),
    "plain ham after HTML": lambda spam, ham: parts("alternative", page("SPAM")(spam, ham), f"{PLAIN}\n{ham}"),
    "an epilogue": lambda spam, ham: parts("mixed", f"{PLAIN}\n{spam}") + f"--b\n\n{ham}",
    "attached ham": lambda spam, ham: parts("mixed", ATTACHED + page("HAM")(spam, ham), f"{PLAIN}\n{spam}"),
    "attached spam": lambda spam, ham: parts("mixed", "\nSee the file.", ATTACHED + page("SPAM")(spam, ham)),
    "a drawing": lambda spam, ham: f"Content-Type: image/svg+xml\n\n<svg><text>{escape(spam)}</text></svg>",
    "an invitation": lambda spam, ham: parts("alternative", "\nYou are invited.", invitation(spam)),
    "small capitals": lambda spam, ham: f"{PLAIN}\n{spam.lower().translate(SMALL_CAPITALS)}",
    "enclosed letters": lambda spam, ham: f"{PLAIN}\n{spam.lower().translate(ENCLOSED)}",
    "a template": page("<template>HAM</template>SPAM"),
    "a custom element": page("<script-x>SPAM"),
    "an invalid value": page("<p style='display:none;display:x'>HAM</p>SPAM"),
    "a rare unit": page("<p style='font-size:2ex'>SPAM"),
    "a combinator": page("<style>div>p{display:none}</style><div><p>HAM</div>SPAM"),
    "spam for Outlook": page("Hello<!--[if mso]>SPAM<![endif]-->"),
    "ham for Outlook": page("<!--[if mso]>HAM<![endif]-->SPAM"),
    "both in doubt": page("<p style='color:oklch(1 0 0)'>HAM</p><p style='color:oklch(0 0 0)'>SPAM"),
    "a spent budget": page("<div>" * 500 + "<p hidden>HAM</p>SPAM"),
}


@cache
def caught_spam():
    """The model, good text, and the headers and text of spam that it catches when that is sent as plain text."""
    train, test = corpora.split(corpora.entries("spamassassin"), "holdout")
    labels = [Example(entry.is_spam) for entry in train]
    model = TrainingSet(labels, (read_message(message_of(entry)) for entry in train)).build().model
    good = [display(split_message(message_of(entry))).text for entry in test if not entry.is_spam][500:520]
    caught = []
    for raw in (message_of(entry) for entry in test if entry.is_spam):
        kept = [(name, value) for name, value in split_headers(raw)[0] if not name.lower().startswith("content-")]
        headers, text = (
            b"".join(b"%s:%s\n" % (name.encode(), value) for name, value in kept),
            display(split_message(raw)).text,
        )
        if model.judge(read_message(headers + f"{PLAIN}\n{text}".encode())).score >= TAG_AT:
            caught.append((headers, text))
    return model, " ".join(" ".join(good).split()[:500]), caught[:MOST_SPAM]


def message_of(entry):
    return re.sub(rb"\AFrom .*\n", b"", entry.read())


def share_still_caught(trick):
    model, ham, caught = caught_spam()
    messages = [read_message(headers + TRICKS[trick](spam, ham).encode()) for headers, spam in caught]
    return sum(model.judge(message).score >= TAG_AT for message in messages) / len(messages)


@pytest.mark.parametrize("trick", TRICKS)
def test_the_trick_does_not_save_spam(trick):
    assert share_still_caught(trick) >= 0.95
