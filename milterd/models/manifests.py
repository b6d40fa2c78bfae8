"""The generations in a store, and which is current. Listing and switching them needs no numpy."""

import os
import re
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from milterd.bayes import STARTER, ModelKind
from milterd.bayes.scale import MIN_SAMPLES, Estimate, Scale
from milterd.errors import MilterdError, fix_for
from milterd.mail.message import TOKENIZER_VERSION
from milterd.storage.files import hand_to_owner, sync_directory, temporary_name
from milterd.storage.layout import Store

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_ID = re.compile(r"[\w-]{1,64}\Z", re.ASCII)

Origin = Literal["train", "corrections", "import", "starter"]


class ModelError(MilterdError):
    """A generation, or a set of probability files, cannot be used."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    tokenizer: int
    id: str
    created: float
    kind: ModelKind
    origin: Origin
    spam: int
    ham: int
    spam_prior: float
    scale: Scale
    estimate: Estimate | None = None
    fingerprint: str = ""
    """Of the samples and settings that it was built from."""
    checksums: dict[str, int] = {}
    """The CRC-32 of each file."""
    held_back: bool = False
    """The gate objected to it, so only an admin's word puts it in service."""

    @property
    def tags_only(self) -> bool:
        """Too few of the site's own samples stand behind it for it to take another filter's place."""
        return self.origin != "import" and min(self.spam, self.ham) < MIN_SAMPLES

    @property
    def ready(self) -> bool:
        """It is fit to tag mail. A model that did not grow from the starter needs enough samples for that."""
        is_useless = self.estimate is not None and self.estimate.catches_next_to_nothing
        has_starter = self.kind == "weighted" and self.format >= 3
        return self.origin == "import" or ((has_starter or not self.tags_only) and not is_useless)


class _Version(msgspec.Struct):
    format: int


def read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / MANIFEST).read_bytes()
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT_VERSION:
            raise ModelError(
                f"{folder} has format {version}, newer than this milterd's {FORMAT_VERSION}", "upgrade milterd"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise damaged(folder, f"{MANIFEST}: {getattr(error, 'strerror', error)}") from None
    has_plain_names = _ID.match(manifest.id) and "/" not in "".join(manifest.checksums)
    if not (has_plain_names and 0 < manifest.spam_prior < 1 and manifest.scale.decade > 0):
        raise damaged(folder, f"{MANIFEST} holds an impossible value")
    if manifest.kind == "weighted" and manifest.tokenizer > TOKENIZER_VERSION:
        raise ModelError(f"{folder} was built by a newer milterd", "upgrade this one, or run `milterd train`")
    return manifest


def starter_manifest() -> Manifest:
    return read_manifest(STARTER)


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            total = zlib.crc32(block, total)
    return total


def checked_manifest(folder: Path) -> Manifest:
    """Read the manifest, and hold every file to it."""
    manifest = read_manifest(folder)
    for name in sorted({"log-prob.npy", "vector.npy", *manifest.checksums}):
        try:
            if checksum(folder / name) != manifest.checksums.get(name):
                raise damaged(folder, f"{name} is truncated or altered: its checksum is wrong")
        except OSError as error:
            raise damaged(folder, f"{name}: {error.strerror}") from None
    return manifest


def damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"the model {folder} is damaged ({cause})", "run `milterd model rollback` or `milterd train`")


def current_folder(store: Store) -> Path | None:
    try:
        return store.path / store.current.readlink()
    except FileNotFoundError:
        return None
    except OSError as error:
        fix = fix_for(error) if isinstance(error, PermissionError) else "remove it and run `milterd train`"
        raise ModelError(f"cannot follow {store.current}: {error.strerror}", fix) from None


def current_manifest(store: Store, check: bool = False) -> Manifest | None:
    folder = current_folder(store)
    return (checked_manifest if check else read_manifest)(folder) if folder else None


def generation_ids(store: Store) -> list[str]:
    """Oldest first, as an ID starts with its time."""
    with suppress(FileNotFoundError):
        return sorted(filter(_ID.match, os.listdir(store.generations)))  # noqa: PTH208
    return []


def list_manifests(store: Store) -> list[Manifest]:
    """Oldest first, less those that cannot be read."""
    found = []
    for name in generation_ids(store):
        with suppress(ModelError):
            found.append(read_manifest(store.generations / name))
    return found


def make_current(store: Store, generation: str) -> None:
    link = temporary_name(store.current)
    link.symlink_to(Path(store.generations.name, generation))
    hand_to_owner(link)
    link.rename(store.current)
    sync_directory(store.path)


def remove_generation(store: Store, generation: str) -> None:
    folder = store.generations / generation
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(temporary_name(folder)))  # So that none is ever seen half removed.
