"""Find the messages at a path: a file, an mbox, a Maildir, a folder, or standard input.

Listing is apart from reading, so that callers can count the messages first and read them in other processes.
"""

import mmap
import os
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import islice, pairwise
from pathlib import Path

from msgspec.structs import replace

from milterd.mail.headers import first_values, header_text, split_headers
from milterd.mailboxes.formats import is_wrapped, refusal
from milterd.mailboxes.names import WHY_LEFT_OUT, Role, decoded, role_by_name, role_within
from milterd.mailboxes.sources import CHUNK_BYTES, Source, from_lines, unreadable
from milterd.text import counted

MAX_STREAM_BYTES = 512 << 20
_HEAD_BYTES = 1 << 14
_HEADER_LINE = re.compile(rb"[!-9;-~]+:.*\n")

# These patterns are compiled at first use, since a command that is given single messages needs none of them.
# An unquoted "From " in a body is no separator: a real one has a time of day or nothing, and a header follows it.
# A patch from git has the same form, with a fixed date.
_SEPARATOR = (
    rb"\nFrom (?![0-9a-f]+ Mon Sep 17 00:00:00 2001)(?=(?:.{0,300}\d:\d\d.{0,100}|-? ?\r?)\n(?:>?[!-9;-~]+:|>From ))"
)
_MARKED_DELETED = rb"\nX-(?:Mozilla-Status: [0-9a-f]{3}[89a-f]\b|Status: [A-Z]*D)"
_TRASHED_NAME = r"[:;!]2,[A-Z]*T[A-Za-z]*\Z"
_DATE = rb" ([A-Z][a-z]{2}) +(\d\d?) (\d\d):(\d\d).* (\d{4})\s"
_MAILDIR_TIME = r"\d{9,10}(?=\.)"
_BOOKKEEPING = (
    r"\.|dovecot|smtp|(?:maildirfolder|maildirsize|subscriptions|msgFilterRules\.dat|popstate\.dat|table_of_contents)\Z"
    r"|(?:filter|junk)log\.html\Z|.*\.(?:msf|sieve|svbin|plist|emlxpart|wdseml)\Z"
)
_HEADERS_OF_MAIL = (
    rb"(?i)(?:\xef\xbb\xbf)?\s*(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*)*?(?:from|subject|received|return-path|message-id|date):"
)
_MAILBOX_SUFFIX = r"(?i)\.(?:mbo?x|sbd|imapmbox)\Z"
_NAME_OF_A_MESSAGE = r"\d{4}|\A\d+\Z|\.(?:eml|txt)\Z"

_MONTHS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_PARTS_OF_A_FOLDER = ("cur", "new", "dbox-Mails")


def _mbox_time(line: bytes) -> int:
    with suppress(ValueError):
        if date := re.search(_DATE, line):
            month, (day, hour, minute, year) = _MONTHS.index(date[1]) + 1, map(int, date.groups()[1:])
            return max(int(datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp()), 0)
    return 0


def _gmail_role(head: bytes) -> Role:
    """Google Takeout puts all mail in one mbox, and names each message's folders in a header."""
    labels = header_text(first_values(split_headers(head, head.find(b"\n") + 1)[0]).get("x-gmail-labels", b""))
    roles = {role_by_name(label.strip('" ')) for label in labels.split(",")}
    if "inbox" in roles:
        roles.discard("sent")
    return next((role for role in WHY_LEFT_OUT if role in roles and role != "doubtful"), "other")


def _split(name: str, data: bytes | mmap.mmap) -> list[Source]:
    """Return the messages of an mbox, or else the one message."""
    first, after = from_lines(data)
    if first == after:
        return [Source(name, name)]
    starts = [first, *(separator.start() + 1 for separator in re.compile(_SEPARATOR).finditer(data, first))]
    found = []
    for number, (start, end) in enumerate(pairwise([*starts, len(data)]), 1):
        head = data[start : min(end, start + _HEAD_BYTES)].partition(b"\n\n")[0].partition(b"\r\n\r\n")[0]
        headers = head.find(b"\n") + 1
        source = Source(f"{name}#{number}" if len(starts) > 1 else name, name, _mbox_time(head[:headers]), (start, end))
        source.deleted = re.search(_MARKED_DELETED, head) is not None
        if head.startswith((b"X-GM-THRID:", b"X-Gmail-Labels:"), headers):
            source.from_gmail, source.role = True, _gmail_role(head)
            source.folder = "" if source.role == "other" else f"{name} ({source.role})"
        found.append(source)
    return found


def _in_stream(name: str, read: Callable[[int], bytes]) -> list[Source]:
    data = b"".join(islice(iter(partial(read, CHUNK_BYTES), b""), MAX_STREAM_BYTES // CHUNK_BYTES))
    if read(1):
        return [Source(name, problem=f"{name} brings more than 512 MiB; save it to a file, which may be of any size")]
    if b"\n" not in data and not is_wrapped(data):
        data = data.replace(b"\r", b"\n")
    return [replace(source, content=data[slice(*source.span or [None])]) for source in _split(name, data)]


def _is_mail(opening: bytes) -> bool:
    lines = opening if b"\n" in opening else opening.replace(b"\r", b"\n")
    return re.match(_HEADERS_OF_MAIL, lines) is not None or is_wrapped(opening)


def _in_open_file(path: str, file: int) -> list[Source]:
    details = os.fstat(file)
    if stat.S_ISDIR(details.st_mode):
        return _in_folder(path)
    opening = os.pread(file, _HEAD_BYTES, 0) if stat.S_ISREG(details.st_mode) else b""
    if reason := refusal(path, opening):
        return [Source(path, problem=f"{path} {reason[0]}; {reason[1]}")]
    if b"\n" not in opening and not is_wrapped(opening):  # It is a pipe, or its lines end in CR, as on old Macs.
        found = _in_stream(path, os.fdopen(file, "rb", closefd=False).read)
    else:
        found = _split(path, opening)
        if found[0].span and len(opening) < details.st_size:
            with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as data:
                found = _split(path, data)
    stamp = re.match(_MAILDIR_TIME, path.rpartition("/")[2])
    for source in found:
        source.is_stray = not source.span and not _is_mail(opening)
        source.received = source.received or int(stamp[0] if stamp else details.st_mtime)
    return found


def _starts_with_a_header(file: int) -> bool:
    try:
        return _HEADER_LINE.match(os.pread(file, 500, 0)) is not None
    except OSError:  # It is a folder or a pipe.
        return False


def _in_file(path: str, brief: bool = False) -> list[Source]:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return [Source(path, path)] if brief and _starts_with_a_header(file) else _in_open_file(path, file)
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


def _role_of(name: str) -> Role:
    """Read the name of a file or folder as the name of a mailbox. A Maildir's name holds its parents' too."""
    name = decoded(os.fsencode(name)) if "&" in name else name
    names = name[1:].split(".") if name[0] == "." else [re.sub(_MAILBOX_SUFFIX, "", name).removeprefix("INBOX.")]
    return role_within(list(map(role_by_name, names)))


def _one_for_each_problem(found: list[Source]) -> list[Source]:
    """An encrypted mailbox has thousands of files, and each has the same problem."""
    alike: defaultdict[str, list[Source]] = defaultdict(list)
    for source in found:
        if source.problem.startswith(source.name):
            alike[source.problem.removeprefix(source.name)].append(source)
    for problem, (first, *others) in alike.items():
        if others:
            first.problem = f"{first.name}, like {counted(len(others), 'other file')},{problem}"
    repeats = {source.name for _, *others in alike.values() for source in others}
    return [source for source in found if source.name not in repeats]


def _is_wanted(subfolder: Path, real_top: Path, in_maildir: bool) -> bool:
    # A link to a folder within is another name for it, as Dovecot's aliases are, and may lead in a circle.
    if subfolder.is_symlink():
        real = subfolder.resolve()
        if real.is_relative_to(real_top) or real_top.is_relative_to(real):
            return False
    # A Maildir keeps its subfolders under names with a dot, and half-written mail in tmp.
    return (subfolder / "cur").is_dir() if subfolder.name[0] == "." else subfolder.name != "tmp" or not in_maildir


def _walk(top: str, failed: Callable[[OSError], object]) -> Iterator[tuple[str, list[str], list[Role]]]:
    """Yield each folder once, with the names of its files, and the roles of its parents and itself."""
    visited: dict[Path, tuple[str, list[str]]] = {}
    roles: dict[Path, Role] = {}
    real_top = Path(top).resolve()
    for folder, subfolders, names in os.walk(top, onerror=failed, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            subfolders.clear()
            continue
        for name in subfolders:  # Through links a folder has several names, and any of them may say Junk.
            if (role := _role_of(name)) != "other":
                roles[Path(folder, name).resolve()] = role
        is_maildir = "cur" in subfolders and "new" in subfolders
        subfolders[:] = sorted(name for name in subfolders if _is_wanted(Path(folder, name), real_top, is_maildir))
        visited[real] = folder.rstrip("/"), [] if is_maildir else sorted(names)
    for real, (folder, names) in visited.items():
        above = [roles.get(place, "other") for place in (*reversed(real.parents), real)]
        if real.name in _PARTS_OF_A_FOLDER:
            above.pop()
            if above[-1] == "other" and real.name != "dbox-Mails" and real.parent.name[:1] != ".":
                above[-1] = "inbox"
        yield folder, names, above


def _in_folder(top: str) -> list[Source]:
    found: list[Source] = []
    errors: list[OSError] = []
    has_mailboxes = False
    for folder, names, above in _walk(top, errors.append):
        parent, _, last = folder.rpartition("/")
        is_part = last in _PARTS_OF_A_FOLDER
        mailbox = parent if is_part and folder != top.rstrip("/") else folder
        has_mailboxes |= is_part
        for name in names:
            path = f"{folder}/{name}"
            if re.match(_BOOKKEEPING, name) or not _may_hold_mail(path):
                continue
            in_file = _in_file(path)
            is_mbox = in_file[0].span is not None and (len(in_file) > 1 or not re.search(_NAME_OF_A_MESSAGE, name))
            has_mailboxes |= is_mbox
            for source in in_file:
                own = _role_of(name) if is_mbox and source.role == "other" else source.role
                source.role = role_within(above if own == "other" else [*above, own])
                source.folder = source.folder or (path if is_mbox else mailbox)
                source.is_below = source.folder != top.rstrip("/")
                source.is_stray &= not is_part
                source.deleted |= re.search(_TRASHED_NAME, name) is not None
            found += in_file
    for source in found:
        source.is_stray &= has_mailboxes  # A folder of plain texts, without headers, is a corpus.
    found += [Source(error.filename, problem=unreadable(error.filename, error)) for error in errors]
    return _one_for_each_problem(found)


@lru_cache(maxsize=1000)  # An index may name every message of an mbox.
def _by_name(mbox: str) -> dict[str, Source]:
    return {source.name: source for source in _in_file(mbox)}


def find_messages(path: str, brief: bool = False) -> list[Source]:
    """List the messages at `path`, or "-" for standard input. One that cannot be read raises when it is read.

    With `brief`, a plain message file is not examined for its time of delivery, which saves most of the cost.
    """
    found = _in_stream("-", sys.stdin.buffer.read) if path == "-" else _in_file(path, brief)
    if len(found) == 1 and found[0].problem and (numbered := re.fullmatch(r"(.+)#[1-9]\d*", path)):
        found = [replace(_by_name(numbered[1]).get(path, found[0]))]
    if len(found) == 1 and (named := found[0]).name == path:  # Whoever names a message means it.
        named.deleted, named.is_stray, named.from_gmail, named.role = False, False, False, "other"
    for source in found:
        source.folder = source.folder or source.path or path
    return found
