"""Copy a whole site into an empty database. The source is only read, and the target gets all of it or nothing."""

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.models.manifests import generation_ids
from milterd.models.registry import add_shared_generation, shared_generations
from milterd.quarantine import index
from milterd.storage.files import is_locked
from milterd.storage.site import Site
from milterd.storage.state import state

_BATCH_ROWS = 1000
_BATCH_MESSAGES = 4  # Each may be of quarantine.max_message_mb.


def _tables(connection: sa.Connection) -> dict[str, sa.Table]:
    """Asking the database finds every table, whichever modules this process has imported."""
    found = sa.MetaData()
    found.reflect(connection, only=lambda name, _: name != "alembic_version")
    return {table.name: table for table in found.sorted_tables}


def _require_empty(target: Site, connection: sa.Connection) -> None:
    for name, table in _tables(connection).items():
        # A daemon that has only been started, and has seen no mail, leaves its state and nothing else.
        if name != state.name and connection.scalar(sa.select(table.select().exists())):
            fix = (
                "create a new one" if target.database.shared else f"move {target.store.database}* away, or use --store"
            )
            raise MilterdError(f"the database {target.database.name} is not empty: its table {name} has rows", f"{fix}")


def require_unused(target: Site) -> None:
    """Refuse a target that holds anything, before even its schema is touched."""
    if is_locked(target.store.locks / "daemon"):
        raise MilterdError(f"a daemon is running on {target.store.path}", "stop it first, as it would go on writing")
    with target.database.connect() as connection:
        _require_empty(target, connection)


def copy_site(reader: sa.Connection, target: Site) -> None:
    """Copy the tables that `reader` sees. Generations come from the target's store, which must have them already."""
    with target.database.writing() as writer:
        _require_empty(target, writer)
        writer.execute(state.delete())
        theirs = _tables(writer)
        for name, table in _tables(reader).items():
            if name in theirs and name != shared_generations.name:
                query = sa.select(*(table.c[column.name] for column in theirs[name].columns))
                batch = _BATCH_MESSAGES if name == index.contents.name else _BATCH_ROWS
                for rows in reader.execute(query, execution_options={"yield_per": batch}).partitions():
                    target.database.insert_many(writer, theirs[name], [tuple(row) for row in rows])
        for generation in generation_ids(target.store) if target.database.shared else []:
            add_shared_generation(writer, target.store, generation)
