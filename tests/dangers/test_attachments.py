"""Programs and their honest twins, through Postfix."""

import io
import zipfile
from email import message_from_bytes, policy

import pytest

from tests.dangers.site import letter
from tests.rigs.dns import signed


def carrying(name, *inside, author="kim@far.example"):
    content = io.BytesIO(b"" if inside else b"Harmless text.")
    if inside:
        with zipfile.ZipFile(content, "w") as archive:
            for member in inside:
                archive.writestr(member, "Harmless text.")
    message = message_from_bytes(letter(author), policy=policy.default)
    message.add_attachment(content.getvalue(), "application", "octet-stream", filename=name)
    return message.as_bytes()


PROGRAMS = [
    *("a.exe", "A.EXE", "a.pdf.exe", "a.exe.", "a.exe . ", f"a.pdf{' ' * 100}.scr", "a\u202efdp.exe", "a.js", "a.iso"),
    *("a.lnk", "a.zip/a.vbs", "a.zip/notes.txt/a.pdf.bat"),
]
HARMLESS = ["a.pdf", "exe.txt", "a.exe.txt", "fix.patch", "a.tar.gz", "a.docm", "a.html", "a.zip/a.docx/b.pdf"]


@pytest.mark.parametrize("names", PROGRAMS + HARMLESS)
def test_only_a_program_is_tagged(mail, names):
    assert mail.verdict(carrying(*names.split("/"))) == ("program" if names in PROGRAMS else "")


def test_an_allowed_sender_may_send_programs_once_verified(mail):
    mail.daemon.run("senders", "allow", "tools@plain.example")
    raw = carrying("a.exe", author="tools@plain.example")
    mail.wait_until_passed(lambda: signed(raw, "plain.example"))
    assert "program" in mail.verdict(raw)
