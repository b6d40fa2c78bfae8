"""Deliver a held message as it came. Nothing marks it as released, so there is nothing for a sender to copy."""

import re
from email.utils import formatdate

from milterd.decisions.records import reference_time
from milterd.mail.headers import is_verdict_header, raw_fields
from milterd.quarantine.claims import Mark, ReleaseClaim
from milterd.quarantine.smtp import Receipt, SmtpClient
from milterd.quarantine.spool import HeldEnvelope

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


def deliver(smtp: SmtpClient, claim: ReleaseClaim, envelope: HeldEnvelope, message: bytes, places: set[int]) -> Receipt:
    """Send to the recipients at these places, and note in the claim who has it. Returns the last receipt."""
    released = as_released(envelope, message)
    waiting = {recipient: place for place, recipient in enumerate(envelope.recipients) if place in places}

    def doubt(accepted: list[str]) -> None:
        claim.mark([waiting[to] for to in accepted], Mark.IN_DOUBT)

    while True:  # A server may take only so many recipients at a time.
        receipt = smtp.send([*waiting], released, envelope, doubt)
        claim.mark([waiting.pop(to) for to in receipt.accepted], Mark.DELIVERED)
        claim.mark(waiting.values(), Mark.WAITING)
        if not (waiting and receipt.accepted):
            return receipt
