"""Deliver a held message as it came. Nothing marks it as released, so there is nothing for a sender to copy."""

import re
from email.utils import formatdate

import msgspec

from milterd.decisions.records import reference_time
from milterd.errors import MilterdError
from milterd.mail.headers import is_verdict_header, raw_fields
from milterd.quarantine import index
from milterd.quarantine.index import Entry
from milterd.quarantine.smtp import SmtpClient
from milterd.quarantine.spool import HeldEnvelope
from milterd.storage.site import Site

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_.:\[\]-]")


def _received_line(envelope: HeldEnvelope) -> bytes:
    """The mail server shows a milter no Received line of its own, and its next one will name only loopback."""
    name, address, host, queue_id = (
        _NOT_IN_NAMES.sub("?", text[:255])
        for text in (envelope.client_name, envelope.client_address, envelope.host, envelope.queue_id)
    )
    name = name or "unknown"
    literal = f" ({name} [{'IPv6:' if ':' in address else ''}{address}])" if address else ""
    date = formatdate(reference_time(envelope.id), localtime=True)
    return f"Received: from {name}{literal}\r\n\tby {host} (milterd) id {queue_id};\r\n\t{date}\r\n".encode()


def as_released(envelope: HeldEnvelope, message: bytes) -> bytes:
    """Verdict headers that came with the message go, as they would have if it had been delivered at once."""
    end = 0 if message.startswith(b"\r\n") else message.find(b"\r\n\r\n") + 2
    fields = raw_fields(message[:end])
    kept = (field for field in fields if not is_verdict_header(field.split(b":")[0].strip().lower().decode("latin-1")))
    return b"".join([_received_line(envelope), *kept, message[end:]])


def deliver(site: Site, smtp: SmtpClient, entry: Entry, envelope: HeldEnvelope, message: bytes) -> str:
    """Send to each recipient who does not have it yet. Raises if nobody has it; returns the refusals, if some do."""
    summary, released = entry.summary, as_released(envelope, message)
    waiting = dict(envelope.recipients)
    for recipient in summary.released_to:
        del waiting[recipient]
    while waiting:  # A server may take only so many recipients at a time.
        receipt = smtp.send(envelope.sender, envelope.sender_options, waiting, released)
        if not receipt.accepted:
            if summary.released_to:
                return receipt.refusals
            raise MilterdError(
                f"the mail server refused it ({receipt.refusals})", "it is still held, so try again later"
            )
        summary = msgspec.structs.replace(summary, released_to=summary.released_to + receipt.accepted)
        with site.database.writing() as connection:
            index.set_summary(connection, entry.id, summary)
        waiting = {recipient: waiting[recipient] for recipient in receipt.refused}
    return ""
