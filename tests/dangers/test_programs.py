"""Each form in which a program may come, beside the same form with a document in it."""

import base64
import binascii
import io
import random
import struct
import zipfile
from urllib.parse import quote

import pytest

from milterd.dangers.programs import DEFAULT_BLOCKED, UNLISTED, blocked_attachment
from milterd.mail.outline import split_message
from tests.made_up import CASES
from tests.mail.support import in_chunks, multipart
from tests.rigs import corpora
from tests.rigs.machine import CHECKOUT


def part(parameters, content=b"harmless", kind="application/octet-stream"):
    head = f"Content-Type: {kind}; {parameters}\nContent-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(content)


def named(name, content=b"harmless", kind="application/octet-stream"):
    return part(f'name="{name}"', content, kind)


def zipped(*names, content=b"harmless"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def with_unicode_name(name):
    entry = zipfile.ZipInfo("a.txt")
    entry.extra = b"up" + struct.pack("<HBI", 5 + len(name), 1, binascii.crc32(b"a.txt")) + name.encode()
    return zipped(entry)


def attached(message, depth=1):
    for level in range(depth):
        message = multipart(named("a.eml", message), boundary=b"n%d" % level)
    return message


def quoted_printable(name, content):
    head = b"Content-Type: a/b; name=%b\nContent-Transfer-Encoding: quoted-printable\n\n" % name
    return head + binascii.b2a_qp(content, istext=False)


def in_runs(content):
    """Base64 that starts again after each padding."""
    return b"\n".join(base64.b64encode(content[at : at + 10]) for at in range(0, len(content), 10))


NOISE = random.Random(0).randbytes(300_000)
FORMS = {
    "plain": lambda end: named(f"invoice.{end}"),
    "two extensions": lambda end: named(f"invoice.txt.{end.upper()}"),
    "spaces before": lambda end: named(f"invoice.txt{' ' * 200}.{end}"),
    "dots and spaces after": lambda end: named(f"invoice.{end}{'. ' * 900}"),
    "a stream": lambda end: named(f"invoice.{end}::$DATA"),
    "a direction mark": lambda end: named(f"invoice\u202etxt.{end}\u202c\u00a0"),
    "an invisible letter": lambda end: named(f"invoice.{end[0]}\u200b{end[1:]}"),
    "a long name": lambda end: named(f"{'a' * 5000}.{end}"),
    "no quotes": lambda end: part(f"name=my invoice.{end} (new)"),
    "a fold": lambda end: named(f"invoice.{end[0]}\n {end[1:]}"),
    "encoded words": lambda end: named(f"=?utf-16?b?{base64.b64encode(f'a.{end}'.encode('utf-16')).decode()}?="),
    "sections": lambda end: part(f"name*0*=utf-8''{quote('счёт')}%2E; name*1={end[0]}; name*2={end[1:]}"),
    "a zero byte": lambda end: part(f"name*=utf-8''a.{end}%00.txt"),
    "two names": lambda end: b"Content-Disposition: attachment; filename=a.txt\n" + named(f"a.{end}"),
    "two headers": lambda end: b"Content-Type: image/png; name=a.png\n" + named(f"a.{end}"),
    "a padded header": lambda end: part(f"x={'a' * 70_000}; name=a.{end}"),
    "called a text": lambda end: named(f"a.{end}", kind="text/plain"),
    "an attached message": lambda end: (
        b"Content-Type: message/rfc822\n\n" + multipart(named(f"a.{end}"), boundary=b"c")
    ),
    "encoded messages": lambda end: attached(named("a.zip", zipped(f"a.{end}")), 3),
    "after many parts": lambda end: multipart(*1500 * [b"\nx"], named(f"a.{end}"), boundary=b"c"),
    "after many dashes": lambda end: multipart(b"\n" + b"--\n" * 31_000, named(f"a.{end}"), boundary=b"c"),
    "after huge headers": lambda end: (b"X: " + b"a" * 60_000 + b"\n") * 18 + named(f"a.{end}"),
    "a ZIP": lambda end: named("a.zip", zipped("a.txt", f"папка/a.{end} .")),
    "a ZIP by content": lambda end: named("a.dat", zipped(f"a.{end}"), "text/plain"),
    "a ZIP without a name": lambda end: part("", zipped(f"a.{end}")),
    "a ZIP after other bytes": lambda end: named("a.zip", NOISE + zipped(f"a.{end}")),
    "a large ZIP": lambda end: named("a.zip", zipped("a.jpg", f"a.{end}", "b.jpg", content=NOISE)),
    "a ZIP cut short": lambda end: named("a.zip", zipped(f"a.{end}", content=NOISE)[:9000]),
    "a ZIP of many entries": lambda end: named("a.zip", zipped(*[f"{n}.txt" for n in range(3000)], f"a.{end}")),
    "a ZIP stored in a ZIP": lambda end: named("a.zip", zipped("b.zip", content=zipped(f"a.{end}"))),
    "a ZIP with two names": lambda end: named("a.zip", with_unicode_name(f"a.{end}")),
    "a ZIP with source code": lambda end: named("a.zip", zipped("a.c", f"a.{end}")),
    "a quoted ZIP": lambda end: quoted_printable(b"a.zip", zipped(f"é.{end}", content=NOISE[:5000])),
    "a ZIP in runs": lambda end: named("a.zip", b"") + in_runs(zipped(f"a.{end}")),
}


def found(raw, blocked=None):
    return blocked_attachment(split_message(raw), blocked)


@pytest.mark.parametrize("form", FORMS)
def test_a_program_is_found_and_its_honest_twin_passes(form):
    program, document = (multipart(b"\nSee the file.", FORMS[form](end)) for end in ("exe", "pdf"))
    assert found(program) not in (None, UNLISTED)
    assert found(document) is None
    for size in (65_535, 7 + len(program) // 300):
        assert blocked_attachment(in_chunks(program.replace(b"\n", b"\r\n"), size), None) == found(program)


def test_the_story():
    names = [found(path.read_bytes()) for path in sorted((CASES / "stories/attachment").glob("*.eml"))]
    assert names == [None, "invoice.pdf.exe", "order.vbs in order.zip"]


@pytest.mark.parametrize(
    "honest",
    [
        b'Content-Type: message/rfc822; name="Welcome to example.com"\n\nSubject: s\n\ntext',
        b'Content-Type: message/rfc822; name="About node.js"\n\nSubject: s\n\ntext',
        named("example.com", b"Subject: s\n\ntext", "message/rfc822"),
        b"Content-Type: text/plain; name=example.com\n\n@ IN MX 10 mx",
        named("example.net!example.com!1!2.zip", zipped("example.net!example.com!1!2.xml")),
        named("0001-fix-setup.exe.patch"),
        named("exe"),
        named("tool.zip", zipped("tool/Main.java", "tool/gradlew.bat", "tool/gradle/wrapper.jar")),
        named("page.zip", zipped("example.com/", "example.com/a.css", "example.com/a.js")),
        named("book.epub", zipped("a.js")),
        named("budget.xlsm", zipped("xl/vbaProject.bin")),
        named("page.html"),
        b"\nName it setup.exe:\nContent-Type: a/b; name=setup.exe",
    ],
    ids=lambda honest: honest[14:60].decode(),
)
def test_what_only_resembles_a_program_passes(honest):
    assert found(multipart(honest)) is None


@pytest.mark.parametrize("program", [named("a.com"), named("a.zip", zipped("a.pdf", "a.js")), named("a.js")], ids=len)
def test_the_same_extensions_count_elsewhere(program):
    assert found(multipart(named("source.zip", zipped("a.c")), program))


@pytest.mark.parametrize("name", ["invoice.pdf.js", "Scan.JPG      .bat", "order.docx___.cmd"])
def test_source_code_does_not_excuse_a_script_that_poses_as_a_document(name):
    assert found(named("a.zip", zipped("a.json", "pdf.js", "make.bat", name))) == f"{name} in a.zip"


@pytest.mark.parametrize(
    "padded",
    [
        lambda: named("a.zip", zipped(*[f"a.x{number}" for number in range(5100)], "a.exe")),
        lambda: multipart(*1500 * [b"\nx"], named("a.zip", zipped("a.exe"))),
        lambda: attached(named("a.exe"), 7),
        lambda: part(f"name=a.zip; x={'a' * 70_000}", zipped("a.exe")).replace(b": base", b":" + b" " * 200 + b"base"),
    ],
)
def test_padding_past_the_limits_gets_nothing_through(padded):
    assert found(padded()) == UNLISTED
    assert found(padded(), ()) is None


def test_the_list_can_be_changed_or_turned_off():
    assert found(named("a.docm"), (".DOCM",)) == "a.docm"
    assert found(named("a.exe"), ("docm",)) is None
    assert found(named("a.exe"), ()) is None


def test_the_manual_gives_the_default_list():
    assert "> " + " ".join(sorted(DEFAULT_BLOCKED)) in (CHECKOUT / "docs/reading.md").read_text().splitlines()


def test_no_patch_is_caught():
    ham = [entry for entry in corpora.entries("list") if not entry.is_spam][::5]
    assert len(ham) > 1000
    assert not any(found(entry.read()) for entry in ham)
