"""Dress a text as a whole message: values, footer, layout, the sending program's headers, and MIME."""

import base64
import mimetypes
import quopri
import random
from email.header import Header
from email.utils import formataddr, formatdate

from scripts.starter_mail.layout import as_designed_html, as_simple_html, as_text
from scripts.starter_mail.senders import STYLES, WEBMAIL, Program, Style
from scripts.starter_mail.texts import Text, stock
from scripts.starter_mail.values import Values

_TYPES = mimetypes.MimeTypes()  # Its own table, which is the same on every machine.
_DATES = (1_700_000_000, 1_790_000_000)


def _part(content_type: str, content: str, chance: random.Random) -> str:
    encoding = chance.choice(("quoted-printable", "quoted-printable", "base64"))
    encode = base64.encodebytes if encoding == "base64" else quopri.encodestring
    head = f"Content-Type: {content_type}; charset=utf-8\nContent-Transfer-Encoding: {encoding}"
    return f"{head}\n\n{encode(content.encode()).decode()}"


def _attachment(name: str) -> str:
    content_type = _TYPES.guess_type(name)[0] or "application/octet-stream"
    return f'Content-Type: {content_type}\nContent-Disposition: attachment; filename="{name}"\n\n'


def _multipart(subtype: str, parts: list[str], boundary: str) -> str:
    body = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f'Content-Type: multipart/{subtype}; boundary="{boundary}"\n\n{body}--{boundary}--\n'


def _content(text: Text, style: Style, program: Program, values: Values, chance: random.Random) -> str:
    usual = text.links or program.tracker or "{www.|www.|}{domain}"
    usual = values.fill(usual if "/" in usual else usual + "/{path}")

    def address(host: str | None) -> str:
        return values.fill(f"https://{f'{host}/' if host else usual}{{id}}")

    values.fixed["url"] = address(None)
    choices = stock(text.language, style.footer)
    footer = [*map(values.fill, chance.sample(choices, min(chance.randint(*style.footer_lines), len(choices))))]
    lines = [*map(values.fill, text.lines)]
    if style.footer == "bulk" and chance.random() < 0.5:
        lines.insert(0, values.pick("top"))
    parts = [_part("text/plain", as_text(lines + footer, address, chance), chance)]
    if chance.random() < style.html_share:
        image = values.fill("https://{images}/{hex}.png")
        if style.is_designed:
            html = as_designed_html(lines, footer, address, image, chance)
        else:
            html = as_simple_html(lines + footer, address, image, chance)
        has_both = chance.random() < (0.9 if style.footer == "person" else 0.55)
        parts = [*parts[:has_both], _part("text/html", html, chance)]
    content = _multipart("alternative", parts, values.fill(program.boundary)) if parts[1:] else parts[0]
    if text.file:
        return _multipart("mixed", [content, _attachment(values.fill(text.file))], "0" + values.fill(program.boundary))
    if chance.random() < 0.1:
        return _multipart(chance.choice(("mixed", "related")), [content], "0" + values.fill(program.boundary))
    return content


def compose(text: Text, chance: random.Random) -> bytes:
    style, values = STYLES[text.style], Values(text.language, chance)
    name, _, author = values.fill(text.sender).removesuffix(">").rpartition("<")
    domain = author.rpartition("@")[2]
    values.fixed |= {"domain": domain, "brand": name.strip() or domain}
    program = WEBMAIL.get(domain) or chance.choice(style.programs)
    subject = values.fill(text.subject)
    headers = [
        f"DKIM-Signature: v=1; a=rsa-sha256; d={signer}; s={{word}}; h=from:to:subject; bh={{id}}; b={{id}}{{id}}"
        for signer in (domain if program.signer or chance.random() < 0.7 else "", values.fill(program.signer))
        if signer
    ]
    headers += [
        f"From: {formataddr((name.strip(), author))}",
        f"To: {text.to or chance.choice(('{me}', '<{me}>', formataddr((values.fixed['yourname'], '{me}'))))}",
        f"Subject: {subject if subject.isascii() else Header(subject, 'utf-8').encode()}",
        f"Date: {formatdate(chance.randint(*_DATES))}",
        f"Message-ID: <{program.message_id}>",
        "MIME-Version: 1.0",
        program.headers,
    ]
    if text.reply or (style.footer != "person" and chance.random() < 0.35):
        headers.append(f"Reply-To: {text.reply or chance.choice((author, '{support|info|no-reply|service}@{domain}'))}")
    if any(line.startswith(">") for line in text.lines):
        earlier = values.fill(chance.choice(style.programs).message_id.replace("{domain}", "{mydomain}"))
        headers += [f"In-Reply-To: <{earlier}>", f"References: <{earlier}>"]
    if style.footer == "bulk":
        headers += ["List-Unsubscribe: <https://{domain}/u/{id}>", "List-Unsubscribe-Post: List-Unsubscribe=One-Click"]
    head = "".join(f"{header}\n" for header in map(values.fill, headers) if header)
    return (head + _content(text, style, program, values, chance)).encode()
