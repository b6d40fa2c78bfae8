"""The messages that a command is given, and their labels."""

import os
import time
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace

from milterd.cli.common import Command, warn
from milterd.mailboxes.folders import find_messages
from milterd.mailboxes.index import read_index
from milterd.mailboxes.sources import WHAT_TO_GIVE, Source
from milterd.system.owner import as_caller
from milterd.text import counted

index_option = click.option(
    "--index", type=click.Path(path_type=Path), metavar="FILE", help="Lines of 'spam|ham PATH'."
)


def labelled_options(command: Command) -> Command:
    """Add --spam, --ham and --index, whose values go to `labelled_sources`."""
    for label in ("ham", "spam"):
        help_text = f"A file, mbox, Maildir or folder of {label}, or - for standard input. May be repeated."
        command = click.option(f"--{label}", multiple=True, type=click.Path(), metavar="PATH", help=help_text)(command)
    return index_option(command)


def _place(source: Source) -> tuple[str, object]:
    return os.path.realpath(source.path), source.span


@as_caller()
def sources_at(
    paths: Sequence[str], label: Literal["spam", "ham"] | None = None, but: Set[object] = frozenset()
) -> list[Source]:
    """List the messages at each path, less those unlikely to deserve `label`, and those whose place is in `but`."""
    sources = []
    for path in paths:
        found = find_messages(path)
        if but:
            found = [source for source in found if _place(source) not in but]
        if label and (deleted := sum(source.deleted for source in found)):
            warn(f"left out {counted(deleted, 'message')} marked as deleted in {path}")
            found = [source for source in found if not source.deleted]
        if label == "ham" and (junk := sum(source.in_junk for source in found)):
            warn(f"left out {counted(junk, 'message')} in Junk, Spam or Trash under {path}; name the folder to use it")
            found = [source for source in found if not source.in_junk]
        sources += found or [Source(path, problem=f"{path} holds no messages to use; {WHAT_TO_GIVE}")]
    return sources


@as_caller()
def labelled_sources(spam: Sequence[str], ham: Sequence[str], index: Path | None) -> list[tuple[bool, Source]]:
    """Return whether each message is spam, and the message: in order of delivery, then in the index's order."""
    spam_sources = sources_at(spam, "spam")
    named_as_spam = {_place(source) for source in spam_sources if source.path and ham}
    # A Maildir holds its own Junk folder, whatever that is called.
    ham_sources = sources_at(ham, "ham", but=named_as_spam)
    found = [(True, source) for source in spam_sources] + [(False, source) for source in ham_sources]
    now = int(time.time())
    indexed = [
        (is_spam, replace(source, received=now))
        for is_spam, path in (read_index(index) if index else ())
        for source in sources_at([path], "spam" if is_spam else "ham")
    ]
    return sorted(found, key=lambda entry: entry[1].received) + indexed
