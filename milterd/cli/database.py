"""`milterd database`."""

import time
from contextlib import closing
from pathlib import Path

import click
from msgspec.structs import replace

from milterd.backup import archive as backups
from milterd.backup.transfer import copy_site, require_unused
from milterd.cli.common import say, site_options
from milterd.config import Config, check_database_url
from milterd.errors import MilterdError
from milterd.learning import samples
from milterd.models.manifests import generation_ids
from milterd.quarantine import index
from milterd.quarantine.indexing import index_spool
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.text import counted

_FILE_NAME = "milterd-{}.zip"
_ANY_TIME = "[0-9]" * 8 + "-" + "[0-9]" * 6


def _settle_in(site: Site) -> str:
    """Hand this host's labels and held mail to a database that has just been filled, and say what it has now."""
    samples.hand_over_reports(site)
    index_spool(site, in_full=True)
    with site.database.reading() as connection:
        counts, (held, _) = samples.count(connection), index.usage(connection)
    generations = counted(len(generation_ids(site.store)), "generation")
    return f"{counted(counts.spam + counts.ham, 'sample')}, {generations} and {counted(held, 'held message')}"


@click.group()
def database() -> None:
    """Back up and restore the site, or move it to PostgreSQL."""


@database.command()
@click.argument("url")
@site_options
def move(config: Config, url: str) -> None:
    """Copy this SQLite site into the empty PostgreSQL database at URL.

    Stop the daemon first. The SQLite file is left as it is.
    """
    check_database_url(url)
    if config.database not in (None, url):
        raise MilterdError(
            "this site is on PostgreSQL already", "use `database backup` and `restore` to change servers"
        )
    if not Store(config.store).require().database.exists():
        raise MilterdError(f"{config.store} has no SQLite database to move", "for a new site, just set `database`")
    source, target = (Site(replace(config, database=address)) for address in (None, url))
    require_unused(target)
    samples.hand_over_reports(source)  # So that going back to SQLite would lose none.
    with closing(source), source.database.lock("trainer"), source.database.reading() as reader:
        copy_site(reader, target)
    say(f"{target.database.name} now has {_settle_in(target)}.")
    say("Set `database` to its URL in the settings of every host, and start the daemons.")


@database.command()
@click.argument("target", type=click.Path(path_type=Path), metavar="FILE_OR_DIR")
@site_options
def backup(config: Config, target: Path) -> None:
    """Save the whole site, with its held mail, while the daemon runs.

    In a folder, the file is named by the time.
    """
    path = target / _FILE_NAME.format(time.strftime("%Y%m%d-%H%M%S", time.gmtime())) if target.is_dir() else target
    backups.back_up(Site.existing(config), path)
    say(path)


@database.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path), metavar="FILE_OR_DIR")
@site_options
def restore(config: Config, source: Path) -> None:
    """Fill an empty database, and the store, from a backup.

    Stop the daemon first. From a folder, the newest backup is taken.
    """
    path = max(source.glob(_FILE_NAME.format(_ANY_TIME)), default=None) if source.is_dir() else source
    if path is None:
        raise MilterdError(f"{source} has no file named like {_FILE_NAME.format('TIME')}", "name the backup itself")
    site = Site(config)
    backups.restore(site, path)
    say(f"Restored {_settle_in(site)} from {path}.")
