"""The messages at the paths that a command is given, less those that are unlikely to deserve the path's label."""

import os
import time
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from msgspec.structs import replace

from milterd.mailboxes.folders import find_messages
from milterd.mailboxes.index import read_index
from milterd.mailboxes.names import WHY_LEFT_OUT
from milterd.mailboxes.sources import WHAT_TO_GIVE, Source
from milterd.system.owner import as_caller

LeftOut = Counter[tuple[str, str]]
"""The number of messages that were left out, by folder and reason."""
_NOT_GMAILS_SPAM = "Gmail did not label them Spam"


def _place(source: Source) -> tuple[str, object]:
    return os.path.realpath(source.path), source.span


def _objection(source: Source, spam: bool | None) -> str:
    if source.is_stray:
        return "they are not mail"
    if spam is None:
        return ""
    if source.deleted:
        return "they are marked as deleted"
    if spam:
        return _NOT_GMAILS_SPAM if source.from_gmail and source.role != "junk" else ""
    return WHY_LEFT_OUT.get(source.role, "")


@as_caller()
def find_at(paths: Sequence[str], spam: bool | None, left_out: LeftOut, but: Set[object] = frozenset()) -> list[Source]:
    """List the messages at `paths`, less those whose place is in `but`. `spam` is their label, if they have one."""
    sources: list[Source] = []
    empty = []
    for path in paths:
        before = len(sources)
        for source in find_messages(path, brief=spam is None):
            if but and _place(source) in but:
                continue
            if objection := _objection(source, spam):
                left_out[source.folder, objection] += 1
            else:
                sources.append(source)
        if len(sources) == before:
            empty.append(path)
    if not sources or spam is None:
        return sources + list(map(_nothing_at, empty))
    for path in empty:  # Among many users' Junk folders, an empty one is no mistake.
        left_out[path, "it holds no messages to use"] = 0
    return sources


def _nothing_at(path: str) -> Source:
    return Source(path, folder=path, problem=f"{path} holds no messages to use; {WHAT_TO_GIVE}")


@as_caller()
def find_labelled(
    spam: Sequence[str], ham: Sequence[str], index: Path | None, left_out: LeftOut
) -> list[tuple[bool, Source]]:
    """Return whether each message is spam, and the message: in order of delivery, then in the index's order."""
    spam_sources = find_at(spam, True, left_out)
    named_as_spam = {_place(source) for source in spam_sources if source.path and ham}
    # A Maildir holds its own Junk folder, whatever that is called.
    ham_sources = find_at(ham, False, left_out, but=named_as_spam)
    for folder, reason in list(left_out):
        if reason == _NOT_GMAILS_SPAM and ham:  # The same Takeout file is the source of the ham.
            del left_out[folder, reason]
    found = [(True, source) for source in spam_sources] + [(False, source) for source in ham_sources]
    now = int(time.time())
    indexed = [
        (is_spam, replace(source, received=now, folder=source.folder if source.is_below else str(index)))
        for is_spam, path in (read_index(index) if index else ())
        for source in find_at([path], is_spam, left_out)
    ]
    return sorted(found, key=lambda entry: entry[1].received) + indexed
