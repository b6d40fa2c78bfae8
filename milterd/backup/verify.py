"""Find damage in an SQLite database, or in the copy of a site that is about to become a backup."""

import sqlalchemy as sa

from milterd.errors import MilterdError
from milterd.models.manifests import ModelError, checked_manifest, generation_ids, remove_generation
from milterd.models.registry import read_learning, unknown_model_error
from milterd.samples.reports import is_sound
from milterd.samples.tables import contents
from milterd.storage.database import DatabaseError
from milterd.storage.site import Site


def verify_database(site: Site) -> None:
    """Read the whole file, and raise a DatabaseError if it is damaged. PostgreSQL looks after its own files."""
    if site.database.shared:
        return
    site.database.check_pages()
    # SQLite cannot tell when the last page of a long value is lost.
    with site.database.reading() as connection:
        for identity, outline in connection.execute(sa.select(contents.c.identity, contents.c.outline)):
            if not (isinstance(outline, bytes) and is_sound(outline)):
                raise site.database.damaged(f"the sample {identity} cannot be read")


def verify_copy(site: Site, copy: Site) -> None:
    """Refuse a copy that would not restore to a working site. A damaged model that is not in service is left out."""
    stage = copy.store
    try:
        verify_database(copy)
        learning = read_learning(copy)
        if learning.active:
            checked_manifest(stage.generations / learning.active)
    except (DatabaseError, ModelError) as error:
        raise MilterdError(error.cause.replace(str(stage.path), str(site.store.path)), error.fix) from None
    if lost := unknown_model_error(site.config, learning):
        raise lost
    for generation in set(generation_ids(stage)) - {learning.active}:
        try:
            checked_manifest(stage.generations / generation)
        except ModelError:
            remove_generation(stage, generation)
