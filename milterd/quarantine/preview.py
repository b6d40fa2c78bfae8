"""What a person needs to judge a held message: its words as plain text, and why the model took it for spam."""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from milterd.bayes.explain import Evidence, explanation
from milterd.decisions import history
from milterd.decisions.adjustments import DOUBTS
from milterd.errors import MilterdError
from milterd.mail.display import display
from milterd.mail.headers import header_text
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import split_message
from milterd.models.generations import load_generation
from milterd.models.manifests import generation_ids
from milterd.quarantine import queries
from milterd.quarantine.index import HeldMessage
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.spool import MAX_EVIDENCE, HeldEnvelope
from milterd.quarantine.summaries import summarise
from milterd.storage.site import Site

MAX_LISTED = 100  # Of headers, and of attachments.
# Any other header may name a recipient, so only those who see all mail are shown it.
_HEADERS_FOR_ALL = {"from", "reply-to", "subject", "date", "message-id", "content-type", "x-mailer", "user-agent"}


def _completed(site: Site, envelope: HeldEnvelope, message: Message) -> HeldEnvelope:
    """Mail that an earlier version held has its reasons only in the decision's record, and in the model of the day."""
    if not envelope.outcomes:
        with site.database.reading() as connection:
            if record := history.find(connection, envelope.id):
                envelope = replace(envelope, outcomes=record.outcome_by_recipient())
    if not envelope.evidence and envelope.model in generation_ids(site.store):
        with suppress(MilterdError):
            found = explanation(load_generation(site.store.generations / envelope.model).model, message)
            envelope = replace(envelope, evidence=[*found.evidence[:MAX_EVIDENCE]], notes=found.notes)
    return envelope


def _reasons(reviewer: Reviewer, entry: HeldMessage, envelope: HeldEnvelope) -> list[str]:
    recipients_of = defaultdict[str, list[str]](list)
    for recipient in entry.chosen:
        for adjustment in envelope.outcomes[recipient].adjustments if recipient in envelope.outcomes else ():
            change = f" Points: {adjustment.change:+.1f}." if adjustment.change and reviewer.sees_all else ""
            sentence = adjustment.sentence
            if reviewer.is_recipient and (jargon := DOUBTS.get(adjustment.proof)):
                sentence = sentence.replace(jargon, "nothing proves who sent this message")
            recipients_of[sentence + change].append(recipient)
    return [
        sentence if recipients == entry.chosen else f"For {', '.join(recipients)}: {sentence}"
        for sentence, recipients in recipients_of.items()
    ]


class Preview:
    """All of its text is the sender's: escape it for wherever it is shown."""

    def __init__(self, site: Site, reviewer: Reviewer, entry: HeldMessage) -> None:
        self.envelope, raw = queries.read(site, entry)
        """The envelope names every recipient, also those outside the reviewer's scope."""
        outline = split_message(raw)
        message = read_outline(outline)
        whole = _completed(site, self.envelope, message)
        shown = [header for header in outline.headers if reviewer.sees_all or header[0].lower() in _HEADERS_FOR_ALL]
        self.summary = summarise(self.envelope, outline)
        self.headers = [(name[:100], header_text(value, charset=outline.charset)) for name, value in shown[:MAX_LISTED]]
        self.display = display(outline)
        self.attachments = [(one.filename[-200:], one.type) for one in outline.parts if one.is_attachment][:MAX_LISTED]
        self.gtube = message.gtube
        self.reasons = _reasons(reviewer, entry, whole)
        """Whole sentences on what the sender's standing did to its points."""
        self.notes = whole.notes
        """Whole sentences on how the model weighed the evidence."""
        self.evidence = [Evidence(*item) for item in whole.evidence]
        """The strongest first."""
