"""The tables that hold samples and their labels."""

from typing import NamedTuple

import sqlalchemy as sa

from milterd.samples.labels import Label, user_behind
from milterd.samples.reports import Rank, Sample
from milterd.storage.database import metadata, storable
from milterd.storage.state import Value

# The columns from `bulk` to `reporter`, with `owner` and `personal`, repeat the label in force. The contents lie in a
# table of their own, so that listing samples is quick.
samples = sa.Table(
    "samples",
    metadata,
    sa.Column("identity", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("received", sa.BigInteger, nullable=False),
    sa.Column("bulk", sa.Boolean, nullable=False),
    sa.Column("spam", sa.Boolean, nullable=False),
    sa.Column("rank", sa.Integer, nullable=False),
    sa.Column("reporter", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("sender", sa.Text, nullable=False, server_default=""),
    sa.Column("owner", sa.Text, nullable=False, server_default=""),
    sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("via", sa.Text, nullable=False, server_default=""),
    sa.Column("list_id", sa.Text, nullable=False, server_default=""),
    sa.Index("samples_by_sender", "sender"),
    sa.Index("samples_by_list", "list_id"),
)
contents = sa.Table(
    "sample_contents",
    metadata,
    sa.Column("identity", sa.Text, primary_key=True),
    sa.Column("tokenizer", sa.Integer, nullable=False),
    sa.Column("reading", sa.LargeBinary, nullable=False),
    sa.Column("outline", sa.LargeBinary, nullable=False),
    sa.Index("readings_by_tokenizer", "tokenizer"),
)
labels = sa.Table(
    "labels",
    metadata,
    sa.Column("identity", sa.Text, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("reporter", sa.Text, primary_key=True),
    sa.Column("spam", sa.Boolean, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("bulk", sa.Boolean, nullable=False),
    sa.Column("origin", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("personal", sa.Boolean, nullable=False),
)

REVISION = Value("revision", 0)
"""This number rises by one with each change to a label in force."""


class Entry(NamedTuple):
    """A row of `samples`."""

    identity: str
    position: int
    received: int
    bulk: bool
    spam: bool
    rank: int
    reporter: str
    name: str
    sender: str = ""
    owner: str = ""
    personal: bool = False
    via: str = ""
    list_id: str = ""

    @classmethod
    def unlabelled(cls, sample: Sample, position: int) -> "Entry":
        row = cls(sample.identity, position, sample.received, False, False, 0, "", storable(sample.name))
        return row._replace(sender=sample.sender, via=sample.via, list_id=sample.list_id)

    def under(self, label: Label) -> "Entry":
        """Return the row as it is with this label in force. The two have the same names for what they share."""
        return self._replace(**{name: value for name, value in label._asdict().items() if name in self._fields})

    @property
    def user(self) -> str:
        return user_behind(self.rank, self.reporter, self.owner)

    @property
    def is_trusted(self) -> bool:
        """The admin gave its label, singly or with a folder."""
        return self.rank in (Rank.FOLDER, Rank.ADMIN)
