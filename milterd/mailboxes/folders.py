"""Find the messages at a path: a file, an mbox, a Maildir, a folder, or standard input.

Listing is apart from reading, so that callers can count the messages first and read them in other processes.
"""

import calendar
import mmap
import os
import re
import stat
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice, pairwise
from pathlib import Path

from milterd.mailboxes.sources import CHUNK_BYTES, Source, from_lines, unquoted, unreadable

MAX_STREAM_BYTES = 512 << 20
_SMALL_BYTES = 1 << 16
_HEAD_BYTES = 1 << 14

# An unquoted "From " in a body is no separator: a real one has a time of day or nothing, and a header follows it.
# A patch from git has the same form, with a fixed date.
_SEPARATOR = re.compile(
    rb"From (?![0-9a-f]+ Mon Sep 17 00:00:00 2001)(?:[^\n]{0,300}\d:\d\d[^\n]{0,100}|-? ?\r?)\n(?=>?[!-9;-~]+:|>From )"
)
_MARKED_DELETED = re.compile(rb"\nX-(?:Mozilla-Status: [0-9a-f]{3}[89a-f]\b|Status: [A-Z]*D)")
_TRASHED_NAME = re.compile(r"[:;!]2,[A-Z]*T[A-Za-z]*\Z")
_DATE = re.compile(rb" ([A-Z][a-z]{2}) +(\d\d?) (\d\d):(\d\d).* (\d{4})\s")
_MONTHS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_MAILDIR_TIME = re.compile(r"\d{9,10}(?=\.)")
_NOT_MAIL = re.compile(
    r"dovecot|smtp|maildirfolder\Z|maildirsize\Z|subscriptions\Z|(msgFilterRules|popstate)\.dat\Z|.*\.msf\Z"
)
_JUNK_NAMES = "junk|spam|bulk mail|trash|deleted"
_JUNK_FOLDER = re.compile(rf"(?:^|\.)(?:{_JUNK_NAMES})\b", re.IGNORECASE)
_JUNK_MBOX = re.compile(rf"(?:{_JUNK_NAMES})(?: [a-z-]+)?(?:\.mbo?x)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+)#[1-9]\d*")


def _mbox_time(line: bytes) -> int:
    date = _DATE.search(line)
    if not date or date[1] not in _MONTHS or int(date[5]) < 1970:
        return 0
    return calendar.timegm((int(date[5]), _MONTHS.index(date[1]) + 1, int(date[2]), int(date[3]), int(date[4]), 0))


def _in_mbox(name: str, data: bytes | mmap.mmap) -> list[Source]:
    """Return nothing if this is no mbox."""
    position, after = from_lines(data)
    if position == after:
        return []
    starts = [position]
    while position := data.find(b"\nFrom ", position) + 1:
        if _SEPARATOR.match(data, position):
            starts.append(position)
    found = []
    for number, (start, end) in enumerate(pairwise([*starts, len(data)]), 1):
        head = data[start : min(end, start + _HEAD_BYTES)].partition(b"\n\n")[0]
        deleted = b"Status: " in head and _MARKED_DELETED.search(head.partition(b"\r\n\r\n")[0]) is not None
        received = _mbox_time(head[: head.find(b"\n") + 1])
        numbered = f"{name}#{number}" if len(starts) > 1 else name
        found.append(Source(numbered, name, received, (start, end), deleted=deleted))
    return found


def _in_stream(name: str, read: Callable[[int], bytes]) -> list[Source]:
    data = b"".join(islice(iter(partial(read, CHUNK_BYTES), b""), MAX_STREAM_BYTES // CHUNK_BYTES))
    if read(1):
        return [Source(name, problem=f"{name} brings more than 512 MiB; save it to a file, which may be of any size")]
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    found = _in_mbox(name, data)
    for source in found:
        source.content = unquoted(data[slice(*source.span or ())])
    return found or [Source(name, content=data)]


def _in_open_file(path: str, file: int) -> list[Source]:
    details = os.fstat(file)
    if stat.S_ISDIR(details.st_mode):
        return _in_folder(path)
    opening = os.pread(file, _SMALL_BYTES, 0) if stat.S_ISREG(details.st_mode) else b""
    if b"\n" not in opening:  # A pipe, or lines that end in CR alone, as old Macs saved them.
        return _in_stream(path, os.fdopen(file, "rb", closefd=False).read)
    found = _in_mbox(path, opening)
    if found and details.st_size > _SMALL_BYTES:
        with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as data:
            found = _in_mbox(path, data)
    found = found or [Source(path, path)]
    for source in found:
        if not source.received:
            stamp = _MAILDIR_TIME.match(path.rpartition("/")[2])
            source.received = int(stamp[0] if stamp else details.st_mtime)
    return found


def _in_file(path: str) -> list[Source]:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return _in_open_file(path, file)
        finally:
            os.close(file)
    except OSError as error:
        return [Source(path, problem=unreadable(path, error))]


def _may_hold_mail(path: str) -> bool:
    """Opening a pipe would wait for a writer, and an empty file is an empty mbox. A broken link is reported later."""
    try:
        details = os.stat(path)  # noqa: PTH116 - pathlib is slow for each message.
    except OSError:
        return True
    return stat.S_ISREG(details.st_mode) and details.st_size > 0


def _in_folder(top: str) -> list[Source]:
    found: list[Source] = []
    visited: dict[Path, list[Source]] = {}
    junk: set[Path] = set()
    real_top = Path(top).resolve()

    def note(error: OSError) -> None:
        found.append(Source(error.filename, problem=unreadable(error.filename, error)))

    def is_wanted(subfolder: Path, in_maildir: bool) -> bool:
        # A link to a folder within is another name for it, as Dovecot's aliases are, and may lead in a circle.
        if subfolder.is_symlink():
            real = subfolder.resolve()
            if real.is_relative_to(real_top) or real_top.is_relative_to(real):
                return False
        # A Maildir keeps its subfolders under names with a dot, and half-written mail in tmp.
        return (subfolder / "cur").is_dir() if subfolder.name[0] == "." else subfolder.name != "tmp" or not in_maildir

    for folder, subfolders, names in os.walk(top, onerror=note, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            subfolders.clear()
            continue
        visited[real] = []
        junk |= {Path(folder, name).resolve() for name in subfolders if real in junk or _JUNK_FOLDER.search(name)}
        is_maildir = "cur" in subfolders and "new" in subfolders
        subfolders[:] = sorted(name for name in subfolders if is_wanted(Path(folder, name), is_maildir))
        for name in [] if is_maildir else sorted(names):
            path = f"{folder.rstrip('/')}/{name}"
            if name[0] != "." and not _NOT_MAIL.match(name) and _may_hold_mail(path):
                for source in _in_file(path):
                    source.in_junk = _JUNK_MBOX.fullmatch(name) is not None
                    source.deleted |= _TRASHED_NAME.search(name) is not None
                    visited[real].append(source)
        found += visited[real]
    for real, sources in visited.items():  # Through links a folder has several names, and any of them may say Junk.
        if not junk.isdisjoint((real, *real.parents)):
            for source in sources:
                source.in_junk = True
    return found


@lru_cache(maxsize=1000)  # An index may name every message of an mbox.
def _by_name(mbox: str) -> dict[str, Source]:
    return {source.name: source for source in _in_file(mbox)}


def find_messages(path: str) -> list[Source]:
    """List the messages at `path`, or "-" for standard input. One that cannot be read raises when it is read."""
    found = _in_stream("-", sys.stdin.buffer.read) if path == "-" else _in_file(path)
    if len(found) == 1 and found[0].problem and (numbered := _NUMBERED.fullmatch(path)):
        found = [_by_name(numbered[1]).get(path, found[0])]
    if len(found) == 1 and found[0].name == path:
        found[0].deleted = False  # Whoever names one message means it.
    return found
