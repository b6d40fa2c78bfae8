"""What a person needs to judge a held message: its words as plain text, and why the model took it for spam."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from milterd.bayes.explain import Evidence, explanation
from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.mail.display import Display, display
from milterd.mail.headers import header_text
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.models.generations import Generation, load_current, load_generation
from milterd.models.manifests import generation_ids
from milterd.quarantine import queries
from milterd.quarantine.index import Entry
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.spool import HeldEnvelope
from milterd.storage.layout import Store
from milterd.storage.site import Site

MAX_LISTED = 100  # Of headers, and of attachments.
# Any other header may name a recipient, so only those who see all mail are shown it.
_HEADERS_FOR_ALL = {"from", "reply-to", "subject", "date", "message-id", "content-type", "x-mailer", "user-agent"}


class Preview(NamedTuple):
    """All of its text is the sender's: escape it for wherever it is shown."""

    envelope: HeldEnvelope
    headers: list[tuple[str, str]]
    display: Display
    attachments: list[tuple[str, str]]
    """Names and types."""
    gtube: bool
    reasons: list[str]
    """Whole sentences on what the sender's standing did to its points."""
    notes: list[str]
    """Whole sentences on how the model weighed the evidence."""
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


def _record(site: Site, held_id: str) -> Record | None:
    with site.database.reading() as connection:
        if record := history.find(connection, held_id):
            return record
    # The record may still be on this host's disk. If it cannot be handed over, the message must stay readable.
    with suppress(MilterdError, OSError):
        history.hand_over_records(site)
    with site.database.reading() as connection:
        return history.find(connection, held_id)


def _reasons(site: Site, reviewer: Reviewer, entry: Entry) -> list[str]:
    record = _record(site, entry.id)
    outcomes = record.outcome_by_recipient() if record else {}
    recipients_of = defaultdict[str, list[str]](list)
    for recipient in entry.chosen:
        for adjustment in outcomes[recipient].adjustments if recipient in outcomes else ():
            change = f" Points: {adjustment.change:+.1f}." if adjustment.change and reviewer.sees_all else ""
            recipients_of[adjustment.sentence + change].append(recipient)
    return [
        sentence if recipients == entry.chosen else f"For {', '.join(recipients)}: {sentence}"
        for sentence, recipients in recipients_of.items()
    ]


def preview(site: Site, reviewer: Reviewer, entry: Entry) -> Preview:
    envelope, raw = queries.read(site, entry)
    outline = split_message(raw)
    message, generation = read_outline(outline), _generation(site.store, envelope.model)
    headers = outline.headers
    explained = explanation(generation.model, message) if generation else None
    evidence, notes = (explained.evidence, explained.notes) if explained else ([], [])
    if not reviewer.sees_all:
        headers = [(name, value) for name, value in headers if name.lower() in _HEADERS_FOR_ALL]
        evidence = [item._replace(text="(addresses)") if item.where in ("to", "cc") else item for item in evidence]
    return Preview(
        envelope=envelope,
        headers=[(name[:100], header_text(value)) for name, value in headers[:MAX_LISTED]],
        display=display(outline),
        attachments=[(part.filename[-200:], part.type) for part in outline.parts if part.is_attachment][:MAX_LISTED],
        gtube=message.gtube,
        reasons=_reasons(site, reviewer, entry),
        notes=notes,
        evidence=evidence,
        explained_by=generation.manifest.id if generation else None,
    )
