"""Messages built to exhaust a parser's time, stack or memory. Each is made afresh, and the same, on every call."""

import base64
import io
import random
import zipfile
import zlib

MEGABYTE = 1_000_000
HEAD = b"From: sender@example.net\nTo: user@example.test\nSubject: Figures for the quarter\nMIME-Version: 1.0\n"


def message(content_type, body, headers=b""):
    return b"%s%sContent-Type: %s\n\n%s\n" % (HEAD, headers, content_type, body)


def multipart(parts):
    return message(b"multipart/mixed; boundary=b", b"".join(b"--b\n%s\n" % part for part in parts) + b"--b--")


def attachment(size):
    """A part of about `size` bytes."""
    content = base64.encodebytes(random.Random(0).randbytes(size * 57 // 77))
    return b'Content-Type: application/pdf; name="figures.pdf"\nContent-Transfer-Encoding: base64\n\n' + content


def with_attachment(size):
    """A short note, then as much base64 as makes the message about `size` bytes."""
    note = b"Content-Type: text/plain\n\nHere are the figures that you asked for on Monday."
    return multipart([note, attachment(size)])


def pdf(content, is_deflated=False):
    """One page with these operators on it, and a link."""
    font = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
    link = b"<</Subtype/Link/A<</S/URI/URI(https://prize.example/go)>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F%b>>>>/Annots[%b]>>" % (font, link),
        b"<</Length %d%b>>stream\n%b\nendstream" % (len(content), b"/Filter/FlateDecode" * is_deflated, content),
    ]
    file, table = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    return file + table + b"trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(file)


def with_pdf(*files, kind=b"application/pdf; name=a.pdf"):
    head = b"Content-Type: %b\nContent-Transfer-Encoding: base64\n\n" % kind
    return multipart([b"\nSee the file.", *[head + base64.encodebytes(file) for file in files]])


def with_zip(count, size):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number in range(count):
            archive.writestr(f"photos/{number}.jpg", random.Random(number).randbytes(size) if size else b"")
    return multipart([b"Content-Type: application/zip\n%b\n\n%b" % (BASE64, base64.encodebytes(buffer.getvalue()))])


def nested_multiparts(depth=1000):
    openings = (b"--n%d_\nContent-Type: multipart/mixed; boundary=n%d_\n\n" % (n, n + 1) for n in range(depth))
    closings = (b"--n%d_--\n" % n for n in range(depth, -1, -1))
    body = b"".join([*openings, b"--n%d_\n\nthe innermost text\n" % depth, *closings])
    return message(b"multipart/mixed; boundary=n0_", body)


def many_parts(count=10_000):
    return multipart(b"Content-Type: text/plain\n\npart number %d" % n for n in range(count))


def nested_divs(depth=50_000):
    return message(b"text/html", b"<div>\n" * depth + b"the innermost text" + b"</div>\n" * depth)


def unclosed_formatting(size=35_000):
    """An HTML5 parser reopens every unclosed tag in each new paragraph, so its tree grows quadratically."""
    return message(b"text/html", b"".join(b"<p><b a=%d>x</p>" % n for n in range(size // 18)))


def many_attributes(count=30_000):
    return message(b"text/html", b"<p %s>some text</p>" % b"\n".join(b'a%d="v"' % n for n in range(count)))


def many_headers(count=10_000):
    return message(b"text/plain", b"some text", b"".join(b"X-Filler-%d: value\n" % n for n in range(count)))


def long_content_type(size=60_000):
    return message(b"text/plain" + b"".join(b'; p%04d="a;b"' % n for n in range(size // 13)), b"some text")


def long_line(size=10_000_000):
    return message(b"text/plain", b"word " * (size // 5))


def repeated(pattern, size=MEGABYTE):
    """About `size` bytes of a pattern, in which each %d counts up so that no cache can help."""
    if b"%d" not in pattern:
        return pattern * (size // len(pattern))
    pieces = (pattern.replace(b"%d", b"%d" % number) for number in range(size // len(pattern) + 1))
    return b"".join(pieces)[:size]


def thrice(headers, *stretches):
    """Three parts of about 1 MB. A stretch in a list is repeated to fill its share of one, and others stand once."""
    share = (MEGABYTE - 1000) // sum(isinstance(stretch, list) for stretch in stretches)
    body = b"".join(repeated(stretch[0], share) if isinstance(stretch, list) else stretch for stretch in stretches)
    return multipart(3 * [b"%s\n\n%s" % (headers, body)])


def html(*stretches):
    return thrice(b"Content-Type: text/html; charset=utf-8", *stretches)


def text(pattern, headers=b"Content-Type: text/plain; charset=utf-8"):
    return thrice(headers, [pattern.encode() if isinstance(pattern, str) else pattern])


def styled(rules, markup, rule_bytes=20_000):
    """A style sheet that fits the budget, so that the work comes in applying it."""
    return html(b"<style>%s</style>" % repeated(rules, rule_bytes), [markup])


def page(rules, markup):
    """One page with a few rules, which is small enough to be read whole."""
    return message(b"text/html", b"<style>%s</style>%s" % (repeated(rules, 300) if rules else b"", markup))


def small_parts(part, count=990):
    return multipart(part.replace(b"%d", b"%d" % number) for number in range(count))


def long_headers(pattern):
    names = b"From To Cc Reply-To Subject Message-ID References Organization X-Mailer User-Agent".split()
    return b"".join(b"%s: %s\n" % (name, repeated(pattern, 59_000)) for name in names) + b"\ntext\n"


def everything_at_once():
    """Each limit that is apart from the budget is reached, and then the budget is used up."""
    headers = long_headers("é%d\u200bа ".encode())[:-6].replace(b"Subject", b"X-A")[:400_000] + b"\n" + b"a:\n" * 1000
    names = b'Content-Type: a/b; name="%s"\n\n' % (b"=?a?q?%d?=x" * 80)
    page = b"Content-Type: text/html\n\n" + repeated(
        b"<br style='margin:%dem 1em 2em;background:a%d;font:%dex a'>&#%d;", 1_000_000
    )
    parts = [names.replace(b"%d", b"%d" % n) for n in range(900)] + [b"Content-Type: a/b\n\n" + b"--\n" * 28_000, page]
    return headers + multipart(parts)


BASE64, QUOTED = (b"Content-Transfer-Encoding: " + name for name in (b"base64", b"quoted-printable"))
SLOW_MESSAGES = {
    "combining marks": lambda: text("\u0344" * 500 + "\u0f73" * 500),
    "characters that expand": lambda: text("\ufdfa%d"),
    "invisible characters in distinct filler": lambda: text("a\u200b b\u200b\u200c c\u200d\u200b \u200e" * 9 + "%d "),
    "look-alike filler": lambda: text("pаypаl🅰ᴀ" * 60 + " "),
    "one-letter filler": lambda: text("a "),
    "addresses": lambda: text("://%d%41%42aHR0cDovL2E%2f%2f"),
    "PGP armour": lambda: text(b"-----BEGIN PGP " + b"A" * 70 + b" \n"),
    "bytes outside their charset": lambda: text(b"\x1b$\xff", b"Content-Type: text/plain; charset=iso-2022-jp"),
    "base64 padding": lambda: text(b"aa=", BASE64),
    "base64 with a long footer": lambda: text(b"a b\n", BASE64),
    "padded soft line breaks": lambda: text(b"= \n", QUOTED),
    "a calendar": lambda: text(b'url;"":%d\\n\n', b"Content-Type: text/calendar"),
    "encoded words in every header": lambda: long_headers(b"=?utf-8?q?%d=c3=a9?=x "),
    "disguised words in every header": lambda: long_headers("pа\u200by%d ".encode()),
    "300,000 headers": lambda: b"a:\n" * 340_000 + b"\ntext",
    "300,000 headers in a part": lambda: multipart([b"a:\n" * 900_000]),
    "headers that start with dashes": lambda: multipart([b"--a:\n" * 500_000]),
    "Content headers": lambda: multipart([b"content-id:\n" * 240_000]),
    "comments in Content headers": lambda: small_parts(b"Content-Type: %d" + b"(" * 12 + b"()" * 400 + b"\n\nx"),
    "RFC 2231 sections": lambda: multipart([b"Content-Type: a/b" + repeated(b";name*%d*=%41", 900_000)]),
    "dashed lines": lambda: multipart([b"\n" + b"--\n" * 900_000]),
    "nested alternatives": lambda: nested_multiparts(990).replace(b"mixed", b"alternative"),
    "990 small pages": lambda: small_parts(b"Content-Type: text/html\n\n" + b"<b a=%d>&x%d;" * 180),
    "990 parts of padded base64": lambda: small_parts(BASE64 + b"\n\n" + b"aa=" * 900),
    "990 calendars": lambda: small_parts(b"Content-Type: text/calendar\n\n" + b"x-alt-desc:<b>&%d;\n" * 130),
    "short tags": lambda: html([b"<b>"]),
    "end tags": lambda: html(b"<span>" * 390, [b"</x>"]),
    "stray paragraphs": lambda: html(b"<span>" * 390, [b"</p>"]),
    "misnested formatting": lambda: html([b"<b><i><u><div><p></b></p></div>"]),
    "reopened formatting": lambda: html(b"<p>" + repeated(b"<b a=%d>", 3000), [b"<p>x"]),
    "text outside cells": lambda: html(b"<table>", [b"<br>x"]),
    "nested links": lambda: html(b"<a href=a><table><td>" * 70, [b"<a href=//h%d>x"]),
    "distinct tags": lambda: html([b"<x%d></x%d>"]),
    "distinct attributes": lambda: html([b"<img a=%d b c d e f g h>"]),
    "one tag's attributes": lambda: html(b"<p ", [b"a "], b">"),
    "classes": lambda: html([b"<br class='a%d B c d e f g h i j k l m n o p'>"]),
    "body tags": lambda: html([b"<body a%d>"]),
    "distinct colours": lambda: html([b"<br style='color:hsl(%d 1% 1%)'>"]),
    "distinct colour attributes": lambda: html([b"<font color=x%d>x</font>"]),
    "distinct shorthands": lambda: html([b"<br style='margin:%dem 1em 2em;background:a%d;font:%dex a'>"]),
    "distinct gradients": lambda: html([b"<br style='background:linear-gradient(" + b"a%d,red," * 25 + b")'>"]),
    "distinct sums": lambda: html([b"<br style='font-size:max(" + b"%dem," * 8 + b"1em)'>"]),
    "resets": lambda: html([b"<br style='" + b"all:revert;" * 80 + b"a:%d'>"]),
    "one tag's resets": lambda: html([b"<br style='" + b"all:revert;" * 12_000 + b"a:%d'>"]),
    "variables": lambda: html([b"<p style='--a:%d" + b" a" * 100 + b";all:var(--a);background:var(--a) var(--a)'>"]),
    "inherited styles": lambda: html([b"<font style=opacity:.9%d>" + repeated(b"<br style=font-size:%d%>", 2000)]),
    "distinct references": lambda: html([b"&aaaaaaaaaaaaaaaaaaaaaaaa%d"]),
    "short references": lambda: html([b"&lt"]),
    "references in attributes": lambda: html([b"<a href='" + b"&#%d" * 100 + b"'>"]),
    "comments in a script": lambda: html(b"<script>", [b"<!--<script>"]),
    "angle brackets in a style": lambda: html(b"<style>", [b"<"]),
    "raw elements": lambda: html([b"<noscript><a><a><a><a><a><a><a><a><a></noscript>"]),
    "comments for Outlook": lambda: html([b"<!--[if mso]><b>%d<xml></xml><![endif]-->"]),
    "doubtful runs": lambda: html(b"<svg>", [b"x<g/>"]),
    "selectors": lambda: html(b"<style>", [b"*,"], b"*{color:red}</style>"),
    "empty rules": lambda: html(b"<style>", [b"a{}"], b"</style>"),
    "style elements": lambda: html([b"<style>*{top:%d}</style>"]),
    "unclosed brackets": lambda: styled(b"(;", b"x", 60_000),
    "escapes": lambda: styled(b"\\a", b"x", 90_000),
    "media queries": lambda: styled(b"@media " + b"(min-width:%dpx)," * 15 + b"a{}", b"x", 100_000),
    "nested rules": lambda: styled(b"b{&,&,&{top:%d;", b"<b></b>"),
    "distinct selectors": lambda: styled(b"b:nth-child(%dn+1),[a%d]{top:0}", b"<b></b>"),
    "rules times classes": lambda: styled(b"*{color:#%d;all:unset}", b"<b class=a%d></b>", 5000),
    "rules times ancestors": lambda: styled(b"u>* * * * *{top:%d}", b"<div><u></u>", 1000),
    "rules times siblings": lambda: styled(b"u~*~*:last-of-type{top:%d}", b"<br><u></u>", 1000),
    "mixed combinators": lambda: page(b"u *>* *>* *>*{top:%d}", b"<div><i></i>" * 390 + b"<br>" * 3000),
    "ancestors and siblings": lambda: page(b"u *~* *~* *~*{top:%d}", (b"<i></i>" * 8 + b"<div>") * 390),
    "rules times long classes": lambda: page(
        b".z%d *{top:0}", b"<div class='%s'>" % (b"a " * 1200) * 390 + b"<br>" * 3000
    ),
    "rules times long values": lambda: page(
        b"[a*=aaaaaaaaaaaaaaab] *{top:%d}", b"<p a=%s>" % (b"a" * 900_000) + b"<br>" * 3000
    ),
    "rules times positions": lambda: page(b":nth-last-of-type(2n)~*{top:%d}", repeated(b"<x%d></x%d>", 70_000)),
    "reopened attributes": lambda: page(
        b"", b"<p><b class='%s' style='%s'>" % (2 * (b"a;" * 200_000,)) + b"<p>x" * 9000
    ),
    "reopened links": lambda: page(b"", b"<p><a href=//%s>" % (b"a" * 900_000) + b"<p>x" * 9000),
    "open blocks": lambda: multipart(9 * [b"Content-Type: text/html\n\n" + b"<div>\n" * 6000 + b"</div>\n" * 6000]),
    "angle brackets in a script": lambda: html(b"<script>", [b"<"]),
    "entries of an archive": lambda: text(b"PK\3\4" + b"\1" * 22 + b"\6\0\0\0%d.a%d", b"Content-Type: a/zip"),
    "overlapping entries": lambda: text(b"PK\3\4\xff", b"Content-Type: a/zip"),
    "padding in an archive": lambda: text(b"aa=", b"Content-Type: a/zip\n" + BASE64),
    "encoded messages": lambda: small_parts(b"Content-Type: a/b; name=a.eml\n\n" * 6 + b"a:\n" * 900),
    "animations": lambda: styled(b"@keyframes a{%d%{top:0}}*{animation:a}", b"<b class=a%d></b>"),
    "everything at once": everything_at_once,
}
"""Messages of up to 3 MB, each of which makes one step of reading as slow as we can."""

MESSAGES = {
    "1,000 nested multiparts": nested_multiparts,
    "10,000 parts": many_parts,
    "50,000 nested divs": nested_divs,
    "35 KB of unclosed formatting tags": unclosed_formatting,
    "30,000 attributes": many_attributes,
    "10,000 headers": many_headers,
    "a 60 KB Content-Type": long_content_type,
    "a PDF of three million operators": lambda: with_pdf(pdf(zlib.compress(b"(a) Tj " * 3_000_000), True)),
    "a 10 MB line": long_line,
    "a 50 MB message": lambda: with_attachment(50_000_000),
}
