"""The files from which workers read rules and the hashes of sent mail. Each can be made again from the database.

A file is the length of its index, the index, and then data. A worker keeps only the index in memory, and reads the
little data that a look-up needs, so its memory hardly grows with the site.
"""

import logging
import os
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar
from zlib import crc32

import msgspec

from milterd.senders.rule import Rule
from milterd.storage.files import writing
from milterd.storage.layout import Store

log = logging.getLogger(__name__)

_LENGTH_BYTES = 4
_HASH_BYTES = 8
_HASHES_PER_BLOCK = 128
_FILTER_BYTES_PER_RULE = 8
_CHECK_SECONDS = 0.1


class Index(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    data_bytes: int


class RuleIndex(Index, frozen=True, kw_only=True):
    senders: bytes
    """A bit is set for each sender's checksum. Most mail finds its bits clear, and needs nothing more."""
    pairs: bytes
    """The sorted checksums of each rule's sender and recipient."""
    offsets: bytes


class HashIndex(Index, frozen=True, kw_only=True):
    secret: bytes
    stamp: int
    """The file holds what the database had up to this stamp."""
    block_starts: bytes


IndexType = TypeVar("IndexType", bound=Index)


def _write(path: Path, index: Index, data: "bytes | array[int]") -> None:
    encoded = msgspec.msgpack.encode(index)
    with writing(path) as file:
        file.write(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)
        file.write(data)


class _File(Generic[IndexType]):
    """Opening raises OSError if the file is missing or damaged."""

    index_type: ClassVar[type[Index]]
    _descriptor = -1

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        size = os.fstat(self._descriptor).st_size
        length = min(int.from_bytes(os.read(self._descriptor, _LENGTH_BYTES)), size)
        self._start = _LENGTH_BYTES + length
        try:
            index: Any = msgspec.msgpack.decode(os.read(self._descriptor, length), type=self.index_type)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise OSError(f"{path} is damaged") from None
        if size != self._start + index.data_bytes:
            raise OSError(f"{path} is cut short")
        self.index: IndexType = index

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, self._start + offset)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


def _pair_checksum(sender: str, recipient: str) -> int:
    return crc32(f"{sender} {recipient}".encode())


class RuleFile(_File[RuleIndex]):
    index_type = RuleIndex

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._pairs, self._offsets = memoryview(self.index.pairs).cast("I"), memoryview(self.index.offsets).cast("I")
        self.count = len(self._pairs)

    def candidates(self, senders: Iterable[str]) -> list[str]:
        """Return every one of these senders that a rule names, and about one in 64 of the others."""
        bits, size = self.index.senders, len(self.index.senders)
        return [name for name in senders if bits[((bit := crc32(name.encode())) >> 3) % size] >> (bit & 7) & 1]

    def rules_of_pair(self, sender: str, recipient: str) -> list[Rule]:
        checksum, found = _pair_checksum(sender, recipient), []
        position = bisect_left(self._pairs, checksum)
        while position < self.count and self._pairs[position] == checksum:
            start, end = self._offsets[position : position + 2]
            *names, kind, unverified, networks, is_correction = msgspec.msgpack.decode(self._read(start, end - start))
            if names == [sender, recipient]:
                found.append(Rule(sender, recipient, kind, bool(unverified), (*networks.split(),), bool(is_correction)))
            position += 1
        return found


def _rules_path(store: Store) -> Path:
    return store.senders / "rules"


def write_rules(store: Store, version: str, rows: Iterable[Sequence[Any]]) -> None:
    """A row is a sender, a recipient, a kind, `unverified`, the networks with spaces between, and `is_correction`."""
    encode = msgspec.msgpack.Encoder().encode
    senders, checksums, entries = array("I"), array("I"), []
    for row in map(tuple, rows):
        senders.append(crc32(row[0].encode()))
        checksums.append(_pair_checksum(row[0], row[1]))
        entries.append(encode(row))
    entries = [entries[number] for number in sorted(range(len(entries)), key=checksums.__getitem__)]
    offsets = array("I", accumulate(map(len, entries), initial=0))
    bits = bytearray(_FILTER_BYTES_PER_RULE * len(senders) + 1)
    for bit in senders:
        bits[(bit >> 3) % len(bits)] |= 1 << (bit & 7)
    index = RuleIndex(
        version=version,
        data_bytes=offsets[-1],
        senders=bytes(bits),
        pairs=array("I", sorted(checksums)).tobytes(),
        offsets=offsets.tobytes(),
    )
    _write(_rules_path(store), index, b"".join(entries))


def published_rules_version(store: Store) -> str | None:
    with suppress(OSError):
        return RuleFile(_rules_path(store)).index.version
    return None


class HashFile(_File[HashIndex]):
    index_type = HashIndex

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._block_starts = memoryview(self.index.block_starts).cast("q")
        self.count = self.index.data_bytes // _HASH_BYTES

    def __contains__(self, wanted: int) -> bool:
        number = bisect_right(self._block_starts, wanted) - 1
        if number < 0:
            return False
        size = _HASHES_PER_BLOCK * _HASH_BYTES
        block = memoryview(self._read(number * size, size)).cast("q")
        return block[bisect_right(block, wanted) - 1] == wanted

    def hashes(self) -> "array[int]":
        return array("q", self._read(0, self.index.data_bytes))


def hash_paths(store: Store) -> tuple[Path, Path]:
    """The first file is large, and is seldom written. The second holds what has been sent since."""
    return store.senders / "sent", store.senders / "sent-lately"


def write_hashes(path: Path, version: str, secret: bytes, stamp: int, sorted_hashes: "array[int]") -> None:
    index = HashIndex(
        version=version,
        data_bytes=len(sorted_hashes) * _HASH_BYTES,
        secret=secret,
        stamp=stamp,
        block_starts=sorted_hashes[::_HASHES_PER_BLOCK].tobytes(),
    )
    _write(path, index, sorted_hashes)


class Snapshot:
    """A worker's view of the files, for one thread's use. A file that cannot be read leaves the last one in service."""

    def __init__(self, store: Store) -> None:
        self.rules: RuleFile | None = None
        self.hash_files: list[HashFile] = []
        """Only those that hold any hash are listed."""
        self._rules_path = _rules_path(store)
        self._paths = (self._rules_path, *hash_paths(store))
        self._hash_files: dict[Path, HashFile] = {}
        self._seen: dict[Path, tuple[int, int]] = {}
        self._next_check = 0.0

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _CHECK_SECONDS
        for path in self._paths:
            try:
                details = path.stat()
            except OSError:
                continue
            if self._seen.get(path) != (signature := (details.st_ino, details.st_ctime_ns)):
                self._seen[path] = signature
                self._open(path)

    def _open(self, path: Path) -> None:
        try:
            if path == self._rules_path:
                rules = RuleFile(path)
                self.rules = rules if rules.count else None
            else:
                self._hash_files[path] = HashFile(path)
                self.hash_files = [file for file in self._hash_files.values() if file.count]
        except OSError as error:
            log.error("cannot read what is known of senders: %s", error)
