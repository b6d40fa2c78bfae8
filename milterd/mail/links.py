"""The hosts that links lead to, including those that a redirector's link carries inside it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from milterd.mail.decode import decode_transfer

_MAX_TARGETS = 200
_MAX_TARGET_CHARACTERS = 2000
_MAX_FOUND = 200

_AFTER_SCHEME = re.compile(r"://[^ \n]*+")
_BARE_START = re.compile(r"www\.(?<![\w./@=%-]....)(?=[\w-]++\.\w)")  # Mail programs make a link of this too.
_HOST = re.compile(r"://(?:[^\s/\\?#@\"'<]{0,100}+@)?([\w.%-]{1,100})")
# A redirector percent-encodes its target once or twice. Proofpoint writes "-3A__", and Google "/amp/s/".
_HIDDEN_START = re.compile(r"%(?:25)?2f%(?:25)?2f|/amp/(?:s/)?(?=[\w-]++\.[a-z])|=(?=www\.)")
_BASE64_ADDRESS = re.compile(r"aHR0c[\w+/-]{8,200}")  # These letters are "http".
_URL_SAFE = str.maketrans("-_", "+/")
_END_OF_HOST = re.compile(r"[^\w.-]")
# Browsers forgive any number of slashes of either kind, and mail programs complete an address that starts with www.
_LOOSE_START = re.compile(r"\n(?!https?://[^/\\])(?:https?:[/\\]*|[/\\]{2,}|(?=www\.))", re.IGNORECASE)
_IGNORED_IN_TARGETS = dict.fromkeys(b"\t\n\r")
_AROUND_TARGETS = "".join(map(chr, range(33)))


def cleaned(target: str) -> str:
    """Return the value of an attribute as the address that a browser makes of it."""
    target = target.strip(_AROUND_TARGETS)
    return target if target.isprintable() else target.translate(_IGNORED_IN_TARGETS)


def _decoded_host(host: str) -> str:
    return _END_OF_HOST.split(unquote(unquote(host)), 1)[0]


def hosts_in_text(text: str) -> list[str]:
    """Return the distinct hosts of the addresses in a text, in lower case."""
    text = " ".join(_AFTER_SCHEME.findall(_BARE_START.sub("://www.", text) if "www." in text else text))
    if not text:
        return []
    if "aHR0c" in text:
        encoded = "=".join(_BASE64_ADDRESS.findall(text)[:_MAX_FOUND]).translate(_URL_SAFE)
        text += decode_transfer(encoded.encode(), "base64")[0].decode("latin-1").replace("http", " ")
    text = text.lower()
    if "-3a__" in text:
        text = text.replace("-3a__", "://").replace("_", "/")
    if "%2" in text or "=www." in text or "/amp/" in text:
        text = _HIDDEN_START.sub(" ://", text)
    hosts = list(dict.fromkeys(_HOST.findall(text)))[:_MAX_FOUND]
    return list(filter(None, [_decoded_host(host).lower() if "%" in host else host for host in hosts]))


def hosts_of_targets(targets: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(targets))[:_MAX_TARGETS]
    lines = "\n".join(["", *[cleaned(target[:_MAX_TARGET_CHARACTERS]) for target in distinct]])
    return hosts_in_text(_LOOSE_START.sub("\n://", lines))
