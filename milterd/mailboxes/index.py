"""An index file: lines of `spam|ham PATH`, as the TREC corpora have."""

import os
from pathlib import Path

from milterd.errors import MilterdError
from milterd.mailboxes.sources import unreadable
from milterd.system.owner import as_caller

MAX_INDEX_BYTES = 256 << 20


@as_caller()
def read_index(index: Path) -> list[tuple[bool, str]]:
    """Return whether each line says spam, and its path."""
    try:
        with index.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_INDEX_BYTES + 1)
    except OSError as error:
        raise MilterdError(unreadable(index, error)) from None
    if len(text) > MAX_INDEX_BYTES or "\0" in text:
        raise MilterdError(
            f"{index} is not UTF-8 text of at most 256 MiB", "save it as UTF-8, with lines of 'spam PATH'"
        )
    entries: list[tuple[bool, str]] = []
    folder = str(index.parent)
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split(maxsplit=1)
        if not words or words[0].startswith("#"):
            continue
        if len(words) < 2 or words[0].lower() not in ("spam", "ham"):
            raise MilterdError(f"{index}, line {number}: found {line[:60]!r}", "write 'spam PATH' or 'ham PATH'")
        path = os.fsdecode(words[1].strip().encode(errors="surrogateescape"))  # The locale may lack its letters.
        entries.append((words[0].lower() == "spam", os.path.join(folder, path)))  # noqa: PTH118
    if not entries:
        raise MilterdError(f"{index} names no messages", "write lines of 'spam PATH' or 'ham PATH'")
    return entries
