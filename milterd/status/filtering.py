"""Whether this host really filters mail: its daemon, its disk, and what became of its newest messages."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

from milterd.config import PolicyConfig
from milterd.decisions.counts import OWN_MAIL
from milterd.decisions.records import Record
from milterd.filtering.policy import Policy
from milterd.mail.envelope import Envelope
from milterd.milter.probe import connect
from milterd.quarantine.spool import MEGABYTE
from milterd.status.notes import Note
from milterd.storage.layout import Store
from milterd.storage.presence import announced_address, is_shown
from milterd.system.sockets import describe
from milterd.text import counted

SEE_LOG = "see `journalctl -u milterd`"
MIN_FREE_MB = 200  # A build writes a new model before it removes an old one.
_PATIENCE_SECONDS = 5
_MIN_SKIPPED = 3
_NEWEST = 20


def _socket_notes(store: Store) -> Iterator[Note]:
    if not (address := announced_address(store)):
        return
    try:
        connect(address, _PATIENCE_SECONDS).close()
    except PermissionError:  # Another user runs the daemon. That says nothing of whether it answers.
        pass
    except OSError as error:
        cause = f"the daemon does not answer on {describe(address)} ({error.strerror or error}), so mail is not scanned"
        yield Note(cause, "run `systemctl restart milterd`", "not answering")


def daemon_notes(store: Store, probe: bool) -> Iterator[Note]:
    """With `probe`, the daemon must also answer on its socket."""
    if not is_shown(store, "daemon"):
        cause = "no daemon is running on this store, so mail is not scanned"
        yield Note(cause, "run `systemctl start milterd`, or `milterd serve`", "stopped")
        return
    if probe:
        yield from _socket_notes(store)
    fix = f"for the reason, {SEE_LOG}"
    if is_shown(store, "no-model"):
        yield Note("the daemon cannot read its model, so mail is not scanned", fix, "no readable model")
    elif is_shown(store, "older-model"):
        yield Note("the daemon cannot read the current model, and scans with an older one", fix)


def disk_notes(store: Store) -> Iterator[Note]:
    if (free := shutil.disk_usage(store.path).free // MEGABYTE) < MIN_FREE_MB:
        yield Note(f"only {free} MB are free at {store.path}", f"free {MIN_FREE_MB} MB or more")


def traffic_notes(config: PolicyConfig, records: Sequence[Record]) -> Iterator[Note]:
    """`records` are the newest decisions, newest first."""
    unauthenticated = [record for record in records if record.reason != "authenticated"]
    if len(unauthenticated) >= _MIN_SKIPPED and all(record.action in OWN_MAIL for record in unauthenticated):
        ((client, _),) = Counter(record.client for record in unauthenticated).most_common(1)
        is_still_internal = Policy(config).reason_to_skip(Envelope(queue_id="", client_address=client))
        if is_still_internal:
            yield Note(
                f"the last {counted(len(unauthenticated), 'message')} were all skipped as internal, most from {client}",
                f"if outside mail comes through a proxy, a relay or fetchmail there, add {client} to policy.relays",
                "skipping all mail",
            )
    newest = records[:_NEWEST]
    if unscanned := [record for record in newest if record.action == "unscanned"]:
        cause = (
            f"{len(unscanned)} of the last {counted(len(newest), 'message')} passed unscanned: {unscanned[0].reason}"
        )
        yield Note(cause, SEE_LOG)
