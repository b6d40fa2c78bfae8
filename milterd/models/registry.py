"""Which generation the site uses and why, and passing generations between the hosts of a shared database."""

import io
import logging
import zipfile
from enum import StrEnum
from pathlib import Path

import msgspec
import sqlalchemy as sa

from milterd.bayes import ModelKind
from milterd.bayes.scale import Estimate
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.message import TOKENIZER_VERSION
from milterd.models.manifests import (
    Manifest,
    ModelError,
    checked_manifest,
    damaged,
    generation_ids,
    make_current,
    remove_generation,
)
from milterd.storage.database import metadata
from milterd.storage.files import appearing, file_lock, write_file
from milterd.storage.layout import Store
from milterd.storage.presence import is_shown
from milterd.storage.site import Site
from milterd.storage.state import Value

log = logging.getLogger(__name__)
logging.getLogger(__package__).addHandler(logging.NullHandler())  # Only the daemon logs; commands word their own news.

MAX_ARCHIVE_MIB = 512

shared_generations = sa.Table(
    "shared_generations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("archive", sa.LargeBinary, nullable=False),
)


class Pin(StrEnum):
    """Why corrections do not replace the active model."""

    NONE = ""
    ROLLBACK = "rolled back to an earlier model"
    IMPORT = "an imported model is in service"
    LOST_SAMPLES = "the samples that are left are too few to replace the model"

    @classmethod
    def _missing_(cls, stored: object) -> "Pin":
        """Stores of 0.2.0 and earlier have a generation or counts in two of these sentences."""
        return cls.ROLLBACK if str(stored).startswith("rolled back") else cls.LOST_SAMPLES


class Learning(msgspec.Struct):
    active: str = ""
    """The generation in service. With none, the starter serves."""
    kind: ModelKind = "weighted"
    pinned: Pin = Pin.NONE
    built_revision: int = 0
    tokenizer: int = 0
    """The version that read the samples for the last build."""
    last_build: float | None = None
    last_error: str = ""
    candidate: str = ""
    """A generation that the gate held back,"""
    held_back: str = ""
    """and why."""
    is_candidate_useless: bool = False
    """It misses most spam, and leaving out users' labels does not mend that."""
    benchmark: Estimate | None = None
    """Of the admin's samples alone, or of the last model that the admin accepted. Users' labels are judged by it."""
    unused_labels: int = 0
    """Users' labels beyond their bounds."""
    waiting_labels: int = 0

    def needs_build(self, revision: int) -> bool:
        """Labels have changed since the last build, or an upgrade reads them in a new way."""
        is_outdated = revision > 0 and self.tokenizer < TOKENIZER_VERSION
        return not self.pinned and (revision != self.built_revision or is_outdated)


LEARNING = Value("learning", Learning())
_NONE_HELD_BACK = {"candidate": "", "held_back": "", "is_candidate_useless": False}


def read_learning(site: Site) -> Learning:
    with site.database.reading() as connection:
        return LEARNING.get(connection)


def unknown_model_error(config: Config, learning: Learning) -> MilterdError | None:
    """A store that serves a model which its database has never heard of has lost that database."""
    if learning.active or not Store(config.store).current.exists():
        return None
    ways_back = "`milterd database move` or `restore`" if config.database else "`milterd database restore`"
    return MilterdError(
        "the database knows nothing of the model in service, so it is new, or was emptied",
        f"fill it with {ways_back}, or start again with `milterd train`",
    )


def update_learning(site: Site, **changes: object) -> None:
    """Change the site's state, and with it this host's current generation.

    Hold the "trainer" lock to change anything but `last_error`.
    """
    with site.database.writing() as connection:
        LEARNING.set(connection, msgspec.structs.replace(LEARNING.get(connection), **changes))
        # This precedes the commit, since after a crash `follow_site` can make `current` again, but not tell a model
        # that was withdrawn from one whose database was lost.
        if changes.get("active") == "":
            site.store.current.unlink(missing_ok=True)
    follow_site(site)


def publish(site: Site, **changes: object) -> None:
    """Record the end of a build. It supersedes any earlier one that failed or was held back."""
    superseded = read_learning(site).candidate
    update_learning(site, **_NONE_HELD_BACK | changes, last_error="")
    prune_generations(site, also=superseded)


def switch_to(site: Site, generation: str, pinned: Pin) -> Manifest:
    """Activate a generation that is in the store."""
    manifest = checked_manifest(site.store.generations / generation)
    is_accepted = generation == read_learning(site).candidate
    accepted = _NONE_HELD_BACK | {"benchmark": manifest.estimate} if is_accepted else {}
    update_learning(site, active=generation, pinned=pinned, **accepted)
    return manifest


def packed(folder: Path) -> bytes:
    """Return a generation as a ZIP archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    return buffer.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "."))]
            if sum(member.file_size for member in members) > MAX_ARCHIVE_MIB << 20:
                raise ValueError(f"it unpacks to over {MAX_ARCHIVE_MIB} MiB")
            files = {Path(member.filename).name: archive.read(member) for member in members}
    except Exception as error:  # Damage makes zipfile raise errors of many kinds.
        raise damaged(folder, str(error)) from None
    with appearing(folder) as partial:
        for name, data in files.items():
            write_file(partial / name, data)


def add_shared_generation(connection: sa.Connection, store: Store, generation: str) -> None:
    connection.execute(
        shared_generations.insert().values(id=generation, archive=packed(store.generations / generation))
    )


def _fetch(connection: sa.Connection, store: Store, generation: str, check: bool) -> None:
    """Fetch a generation if this host's copy is missing or, with `check`, is found to be damaged."""
    folder, shared = store.generations / generation, shared_generations.c
    if check and folder.exists():
        try:
            checked_manifest(folder)
        except ModelError as error:
            log.warning("%s; fetching it from the database", error.cause)
            remove_generation(store, generation)
    # Another host may have pruned it a moment ago.
    if not folder.exists() and (archive := connection.scalar(sa.select(shared.archive).where(shared.id == generation))):
        unpack(archive, folder)


def follow_site(site: Site, check_all: bool = False, quick: bool = False) -> None:
    """Bring this host's generations, and `current`, into line with the site's.

    A damaged copy of the active generation is replaced from a shared database, and with `check_all` any other too.
    With `quick`, damage is sought only if a worker has refused the model.
    """
    store = site.store
    check = not quick or is_shown(store, "no-model") or is_shown(store, "older-model")
    with file_lock(store.locks / "generations"), site.database.reading() as connection:
        active, shared = LEARNING.get(connection).active, set(connection.scalars(sa.select(shared_generations.c.id)))
        if active in shared:
            _fetch(connection, store, active, check)
        if active and not (store.current.is_symlink() and store.current.readlink().name == active):
            make_current(store, active)
        elif not active and store.current.resolve().name in shared:  # The site has withdrawn its model.
            store.current.unlink()
        for generation in shared - {active}:
            _fetch(connection, store, generation, check_all)
        for generation in set(generation_ids(store)) - shared if active in shared else ():  # Another host pruned it.
            remove_generation(store, generation)


def prune_generations(site: Site, also: str = "") -> None:
    """Remove the oldest generations, but never the active one, and the one named."""
    learning = read_learning(site)
    served = [name for name in generation_ids(site.store) if name not in (learning.candidate, also)]
    unwanted = {*served[: -site.config.learning.keep_generations], also} - {learning.active, ""}
    if unwanted:
        with site.database.writing() as connection:
            connection.execute(shared_generations.delete().where(shared_generations.c.id.in_(unwanted)))
    for generation in unwanted:
        remove_generation(site.store, generation)
