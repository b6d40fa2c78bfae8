"""What a person needs to judge a held message: its words as plain text, and why the model took it for spam."""

import re
from contextlib import suppress
from html import unescape
from typing import NamedTuple

from milterd.bayes.explain import Evidence, explain
from milterd.errors import MilterdError
from milterd.mail.headers import header_text
from milterd.mail.message import read_outline, visible_text
from milterd.mail.outline import split_message
from milterd.models.generations import Generation, load_current, load_generation
from milterd.models.manifests import generation_ids
from milterd.quarantine import queries
from milterd.quarantine.index import Entry
from milterd.quarantine.spool import HeldEnvelope
from milterd.storage.layout import Store
from milterd.storage.site import Site

MAX_TEXT_CHARACTERS = 20_000
MAX_LISTED = 100  # Of headers, of links, and of attachments.
_LINK = re.compile(r"""(?:https?|ftp)://[^\s"'<>]{1,300}""", re.IGNORECASE)


class Preview(NamedTuple):
    """All of its text is the sender's: escape it for wherever it is shown."""

    envelope: HeldEnvelope
    headers: list[tuple[str, str]]
    text: str
    is_cut: bool
    links: list[str]
    attachments: list[tuple[str, str]]
    """Names and types."""
    gtube: bool
    evidence: list[Evidence]
    """The strongest first."""
    explained_by: str | None
    """The model that held it if this host still has that, or else the one in service."""


def _generation(store: Store, wanted: str) -> Generation | None:
    with suppress(MilterdError):
        if wanted in generation_ids(store):
            return load_generation(store.generations / wanted)
    with suppress(MilterdError):
        return load_current(store)
    return None


def preview(site: Site, entry: Entry) -> Preview:
    envelope, raw = queries.read(site, entry)
    outline, markup = split_message(raw), list[str]()
    message, shown = read_outline(outline), visible_text(outline.parts, set(), markup)
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(" ".join(line.split()) for line in shown.split("\n"))).strip()
    generation = _generation(site.store, envelope.model)
    return Preview(
        envelope=envelope,
        headers=[(name[:100], header_text(value)) for name, value in outline.headers[:MAX_LISTED]],
        text=text[:MAX_TEXT_CHARACTERS],
        is_cut=len(text) > MAX_TEXT_CHARACTERS,
        links=[unescape(link) for link in list(dict.fromkeys(_LINK.findall(" ".join([*markup, text]))))[:MAX_LISTED]],
        attachments=[(part.filename[:200], part.type) for part in outline.parts if part.body is None][:MAX_LISTED],
        gtube=message.gtube,
        evidence=explain(generation.model.classifier, message) if generation else [],
        explained_by=generation.manifest.id if generation else None,
    )
