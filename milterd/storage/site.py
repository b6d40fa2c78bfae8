"""Everything that an operation needs of a site: its settings, this host's store, and the database."""

from milterd.config import Config
from milterd.storage.database import Database
from milterd.storage.layout import Store


class Site:
    """Making one creates the store if it is missing. The database is connected at first use."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = Store(config.store).create()
        self.database = Database(config.database, self.store)

    @classmethod
    def existing(cls, config: Config) -> "Site":
        """Open a site for a command that has no business making a store."""
        Store(config.store).require()
        return cls(config)

    def close(self) -> None:
        self.database.close()
