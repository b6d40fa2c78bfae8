import io
import os
import random
import signal
import subprocess
import sys
import zlib

import msgspec
import pytest
from pypdf import PdfWriter

from milterd.mail import pdf
from milterd.mail.display import display
from milterd.mail.identity import as_sample, identity_of
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline, split_message
from milterd.mail.pdf_helper import MAX_CHARACTERS
from tests.made_up import CASES, read_message
from tests.rigs import hostile
from tests.rigs.hostile import with_pdf

STORY = CASES / "stories/pdf"
PITCH = hostile.pdf(b"BT /F 9 Tf (Claim your bonus) Tj ET")


@pytest.mark.parametrize("kind", [b"application/pdf", b"application/octet-stream; name=a.PDF", b"image/png"])
def test_text_and_links_count_only_towards_spam(kind):
    message = read_message(with_pdf(PITCH, kind=kind))
    assert (message.text, message.doubtful) == ("see the file.", "claim your bonus")
    assert message.doubtful_facts == ["link:prize.example"]


def test_encryption_that_needs_no_password_hides_nothing():
    writer = PdfWriter(clone_from=io.BytesIO(PITCH))
    writer.encrypt("", "owner", algorithm="AES-256")
    writer.write(file := io.BytesIO())
    assert read_message(with_pdf(file.getvalue())).doubtful == "claim your bonus"


def test_the_review_page_shows_them():
    shown = display(split_message(with_pdf(PITCH)))
    assert "Claim your bonus" in shown.text
    assert [link.target for link in shown.links] == ["https://prize.example/go"]


def test_the_same_file_reads_the_same_under_another_note():
    first, second = (read_message((STORY / f"{name}.eml").read_bytes()) for name in ("2-reported", "4-same-pdf"))
    assert len(first.doubtful.split()) > 20
    assert (first.doubtful, first.doubtful_facts) == (second.doubtful, second.doubtful_facts)


def test_a_sample_keeps_the_text_and_the_identity_that_earlier_releases_gave_it():
    outline = split_message((STORY / "2-reported.eml").read_bytes())
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(as_sample(outline)), type=Outline)
    assert read_outline(stored) == read_outline(outline)
    assert identity_of(stored) == "8a61c29162b8251b27cd5caa6b93141f"


def test_a_long_text_is_cut():
    outline = split_message(with_pdf(hostile.pdf(b"BT /F 9 Tf (%b) Tj ET" % (b"word " * 3000))))
    assert len(outline.parts[1].pdf_text) == MAX_CHARACTERS


@pytest.mark.parametrize(
    "content", [b"(a) Tj " * 3_000_000, b"[" * 100_000, bytes(70 << 20)], ids=["slow", "deep", "large"]
)
def test_a_hostile_file_does_not_cost_the_next_one(content):
    assert "claim your bonus" in read_message(with_pdf(hostile.pdf(zlib.compress(content, 1), True), PITCH)).doubtful


def test_damage_never_costs_the_message():
    chance = random.Random(0)
    for _ in range(50):
        damaged = bytearray(PITCH)
        for _ in range(5):
            damaged[chance.randrange(8, len(damaged))] = chance.randrange(256)
        assert read_message(with_pdf(damaged[: chance.randrange(300, 2 * len(PITCH))])).text == "see the file."


def signal_the_helper(number, awaited):
    assert read_message(with_pdf(PITCH)).doubtful
    pid = pdf._helpers[os.getpid()]._process.pid
    os.kill(pid, number)
    os.waitid(os.P_PID, pid, awaited | os.WNOWAIT)


def test_a_helper_that_has_gone_is_replaced():
    signal_the_helper(signal.SIGKILL, os.WEXITED)
    assert read_message(with_pdf(PITCH)).doubtful == "claim your bonus"


@pytest.mark.parametrize("padding", [0, 2 << 20])
def test_a_stuck_helper_costs_only_the_text_of_one_message(monkeypatch, padding):
    signal_the_helper(signal.SIGSTOP, os.WSTOPPED)
    with monkeypatch.context() as patch:
        patch.setattr(pdf, "_PATIENCE_SECONDS", 0.05)
        assert read_message(with_pdf(PITCH + bytes(padding))).text == "see the file."
    assert read_message(with_pdf(PITCH)).doubtful == "claim your bonus"


def test_other_mail_loads_nothing_for_pdfs():
    code = "import sys; from milterd.mail.outline import *; split_message(sys.stdin.buffer.read()); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code], input=with_pdf(b"no PDF"), capture_output=True, check=True)
    assert b"pdf" not in ran.stdout
