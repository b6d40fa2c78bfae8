"""Why a check has been set aside. Each reason is a file in the store, which all workers see, and a restart keeps."""

import logging
from contextlib import suppress

from milterd.config import Config
from milterd.storage.files import age_of, write_file
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

_REWRITE_SECONDS = 60
_KEEP_SECONDS = 7 * 86_400
BROKEN_PROOF = "proof"


class Trouble:
    """The subject is BROKEN_PROOF, or a blocklist. A trouble that is not seen again for a week has passed."""

    def __init__(self, store: Store, subject: str) -> None:
        self._path = store.senders / f"trouble-{subject}"

    def note(self, cause: str) -> None:
        """An empty cause says that all is well."""
        with suppress(OSError):
            if not cause:
                self._path.unlink()
            elif age_of(self._path) > _REWRITE_SECONDS:
                if not self.cause:
                    log.warning("%s", cause)
                write_file(self._path, cause.encode(), sync=False)

    @property
    def cause(self) -> str:
        """It is empty if all is well."""
        with suppress(OSError):
            return self._path.read_text(errors="replace") if age_of(self._path) < _KEEP_SECONDS else ""
        return ""


BLOCKLIST_FIX = "ask it through a resolver of your own and not a public one, check its terms, or stop using it"
_PROOF_FIX = (
    "list a gateway in policy.relays and have it leave messages unchanged, "
    "and put any milter that changes them after milterd"
)


def troubles(config: Config) -> list[tuple[str, str]]:
    """List the cause and the fix of each trouble that this host has with a check that is turned on."""
    fixes = dict.fromkeys((*config.dns.client_blocklists, *config.dns.domain_blocklists), BLOCKLIST_FIX)
    if config.policy.tag_forgeries:
        fixes[BROKEN_PROOF] = _PROOF_FIX
    store = Store(config.store)
    return [(cause, fix) for subject, fix in fixes.items() if (cause := Trouble(store, subject).cause)]
