"""Find damage in an SQLite database, before it is trusted or saved."""

import zlib

import msgspec
import sqlalchemy as sa

from milterd.learning import samples
from milterd.learning.reports import stored_outline
from milterd.storage.site import Site


def verify_database(site: Site) -> None:
    """Read the whole file, and raise a DatabaseError if it is damaged. PostgreSQL looks after its own files."""
    if site.database.shared:
        return
    site.database.check_pages()
    # SQLite cannot tell when the last page of a long value is lost. A sample ends with a checksum of its own.
    with site.database.reading() as connection:
        for digest, outline in connection.execute(sa.select(samples.contents.c.digest, samples.contents.c.outline)):
            try:
                stored_outline(outline)
            except (zlib.error, msgspec.DecodeError, TypeError):
                raise site.database.damaged(f"the sample {digest} cannot be read") from None
