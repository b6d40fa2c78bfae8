"""The published files under their former names, until the look-up reads `published` itself."""

from types import SimpleNamespace

from milterd.senders.published import Published
from milterd.senders.rule import Rule
from milterd.storage.layout import Store


class Snapshot:
    def __init__(self, store: Store) -> None:
        self._published = Published(store)
        self.candidates = self._published.named

    def refresh(self) -> None:
        self._published.refresh()
        self.rules = self if self._published.has_rules else None
        self.hash_files = [self] if self._published.knows_sent else []
        self.index = SimpleNamespace(secret=self._published.secret)

    def rules_of_pair(self, sender: str, recipient: str) -> list[Rule]:
        return self._published.rules([sender], [recipient])

    def __contains__(self, hashed: int) -> bool:
        return self._published.was_sent(hashed)


RuleFile = Snapshot
