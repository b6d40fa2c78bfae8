"""The lines of a text as plain text, and as HTML."""

import random
import re
import textwrap
from collections.abc import Callable
from html import escape

_LINK = re.compile(r"\[\[(.+?)(?:>(\S+))?\]\]")
_FONTS = ("Arial, Helvetica, sans-serif", "'Segoe UI', Roboto, sans-serif", "Verdana, sans-serif", "Georgia, serif")
_COLOURS = ("#0067b8", "#d40511", "#222222", "#1a73e8", "#2e7d32", "#ff6600", "#4d148c")
_TABLE = '<table role="presentation" width="{}" align="center" cellpadding="0" cellspacing="0" border="0">{}</table>'

Address = Callable[[str | None], str]
"""Makes up an address on the given host, or else on the message's usual one."""


def as_text(lines: list[str], address: Address, chance: random.Random) -> str:
    form, width = chance.choice(("{} <{}>", "{}: {}", "{} ( {} )", "{}\n{}")), chance.choice((72, 76, 998))
    paragraphs = []
    for line in lines:
        line = _LINK.sub(lambda link: form.format(link[1], address(link[2])), line)
        line = line.removeprefix("## ").removeprefix("!! ").replace(" :: ", ": ")
        paragraphs.append(textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False))
    return chance.choice(("\n", "\n\n")).join(paragraphs) + "\n"


def _marked_up(line: str, address: Address, image: str, link_style: str) -> str:
    if line.startswith("!! "):
        return f'<a href="{address(None)}"><img src="{image}" alt="{escape(line[3:])}" width="560" border="0"></a>'
    # Splitting gives the text between links, and then each link's words and host.
    pieces = _LINK.split(line.removeprefix("## "))
    html = escape(pieces[0])
    for words, host, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        html += f'<a href="{address(host)}"{link_style}>{escape(words)}</a>{escape(after)}'
    if line.startswith("## "):
        return f"<h2>{html}</h2>"
    return _TABLE.format("100%", f"<tr><td>{html.replace(' :: ', '</td><td>')}</td></tr>") if " :: " in html else html


def as_simple_html(lines: list[str], address: Address, image: str, chance: random.Random) -> str:
    form = chance.choice(("<div>{}</div><div><br></div>", '<p class="MsoNormal">{}</p>', "<p>{}</p>", "{}<br><br>"))
    body = "\n".join(form.format(_marked_up(line, address, image, "")) for line in lines)
    return chance.choice(('<div dir="auto">{}</div>', "<html><head></head><body>{}</body></html>")).format(body)


def as_designed_html(lines: list[str], footer: list[str], address: Address, image: str, chance: random.Random) -> str:
    colour = chance.choice(_COLOURS)
    button = f' style="display:inline-block;padding:12px 24px;background:{colour};color:#ffffff;border-radius:4px"'
    rows = [f'<tr><td><img src="{image}" alt="" height="40"></td></tr>'] if chance.random() < 0.8 else []
    for line in lines:
        content = _marked_up(line, address, image, button if _LINK.fullmatch(line) else "")
        rows.append(f'<tr><td style="padding:8px 24px;font-size:15px;color:#333333">{content}</td></tr>')
    for line in footer:
        content = _marked_up(line, address, image, ' style="color:#777777"')
        rows.append(f'<tr><td align="center" style="padding:4px;font-size:11px;color:#777777">{content}</td></tr>')
    # Mail programs show the first words beside the subject, so senders put a hidden line there, and pad it.
    preview = escape(_LINK.sub(r"\1", max(lines[:3], key=len))[:90]) + "&zwnj;&nbsp;" * chance.choice((0, 0, 40))
    hidden = f'<div style="display:none;max-height:0;overflow:hidden">{preview}</div>' if chance.random() < 0.4 else ""
    pixel = f'<img src="{address(None)}" width="1" height="1" alt="">' if chance.random() < 0.6 else ""
    table = _TABLE.format(chance.choice((600, 640, "100%")), "\n".join(rows))
    return (
        '<!DOCTYPE html>\n<html><head><meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<style>@media only screen and (max-width:600px){table{width:100%!important}}</style></head>\n"
        f'<body style="margin:0;font-family:{chance.choice(_FONTS)}">{hidden}\n{table}{pixel}</body></html>\n'
    )
