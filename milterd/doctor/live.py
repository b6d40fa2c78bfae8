"""Check what is running: GTUBE goes through the milter, and the release listener is greeted. No mail is sent."""

import re
import smtplib
from collections.abc import Iterator
from contextlib import suppress

from milterd.bayes.scale import MAX_POINTS
from milterd.config import Config
from milterd.decisions import PROBE_QUEUE_ID
from milterd.doctor.findings import Finding, failure, ok, warning
from milterd.errors import MilterdError
from milterd.filtering.policy import Policy, Scan
from milterd.mail.envelope import Envelope
from milterd.mail.message import GTUBE
from milterd.milter import probe
from milterd.models.manifests import current_manifest
from milterd.status.filtering import SEE_LOG
from milterd.storage.layout import Store
from milterd.system.owner import as_owner
from milterd.system.sockets import describe, parse_host_port, parse_socket

_PATIENCE_SECONDS = 5
# The flag keeps shadow mode from counting this as a disagreement with the other filter.
_HEADERS = {"X-Spam-Flag": "YES", "Subject": "milterd doctor"}


def _probe_recipient(config: Config) -> str:
    """Mail for an exempt recipient is not held, so the probe leaves nothing in the quarantine."""
    exempt = config.policy.exempt_recipients
    user, _, domain = ("postmaster" if "postmaster" in exempt or not exempt else exempt[0]).partition("@")
    return f"{user or 'doctor'}@{domain or 'localhost'}"


def _current_model(config: Config) -> str:
    with suppress(MilterdError), as_owner(config.store):  # The model's own check reports a fault.
        if (manifest := current_manifest(Store(config.store))) and manifest.ready:
            return manifest.id
    return ""


def _judge_reply(config: Config, reply: probe.Reply) -> Iterator[Finding]:
    if reply.action == "reject":
        yield ok("milter", "GTUBE was rejected as spam")
        return
    ours = reply.added.get("X-Milterd", "")
    model = re.search(r"probability=1\.0+ model=(\S+)", ours)
    if reply.action == "discard":
        yield failure("milter", "GTUBE was held, so the daemon has other settings", "systemctl reload milterd")
    elif not ours:
        yield failure("milter", "the program on the socket is not milterd", "give milterd a socket of its own")
    elif not model:
        yield failure("milter", f"GTUBE was not recognised: {ours}", SEE_LOG)
    else:
        yield ok("milter", "GTUBE was recognised as spam")
        if (current := _current_model(config)) and current != model[1]:
            message = f"the daemon scans with model {model[1]}, but the store's is {current}"
            report = failure if model[1] == "none" else warning
            yield report("milter", message, f"if that lasts, it has another store or refused this one: {SEE_LOG}")


def check_milter(config: Config) -> Iterator[Finding]:
    address, recipient = parse_socket(config.milter.socket), _probe_recipient(config)
    envelope = Envelope(queue_id=PROBE_QUEUE_ID, recipients={recipient: []})
    would_hold = bool(Policy(config.policy).decide(Scan(MAX_POINTS, gtube=True), envelope).held_for)
    try:
        with probe.connect(address, _PATIENCE_SECONDS) as milter:
            reply = None if would_hold else probe.send(milter, PROBE_QUEUE_ID, recipient, _HEADERS, f"{GTUBE}\r\n")
    except OSError as error:
        fix = f"systemctl restart milterd; if it does not stay up, {SEE_LOG}"
        if isinstance(error, PermissionError):
            fix = "run doctor as root"
        yield failure("milter", f"milterd does not answer on {describe(address)}: {error.strerror or error}", fix)
        return
    if reply:
        yield from _judge_reply(config, reply)
    else:
        message = "a milter answers, but GTUBE was not sent, as it would be held"
        yield warning("milter", message, "add postmaster to policy.exempt_recipients")


def check_release_listener(config: Config) -> Iterator[Finding]:
    if not config.quarantine.smtp:
        return
    address = parse_host_port(config.quarantine.smtp)
    try:
        with smtplib.SMTP(*address, local_hostname="localhost", timeout=_PATIENCE_SECONDS) as session:
            session.ehlo_or_helo_if_needed()
    except (OSError, UnicodeError) as error:
        yield failure(
            "release",
            f"no mail server answers on quarantine.smtp, {address}, so held mail cannot be released: {error}",
            "add the listener from docs/quarantine.md",
        )
    else:
        yield ok("release", f"a mail server answers on {address}")
