"""`milterd database`."""

from contextlib import closing
from pathlib import Path

import click

from milterd.backup import archive
from milterd.backup.transfer import Contents, move_site
from milterd.cli.common import not_blank, say, site_options, warn
from milterd.config import Config
from milterd.storage.site import Site
from milterd.text import counted


def _describe(contents: Contents) -> str:
    samples, generations = counted(contents.samples, "sample"), counted(contents.generations, "generation")
    return f"{samples}, {generations} and {counted(contents.held_messages, 'held message')}"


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
    contents = move_site(config, url)
    say(f"{contents.database} now has {_describe(contents)}.")
    say("Set `database` to its URL in the settings of every host, and start the daemons.")


@database.command()
@click.argument("target", type=click.Path(), callback=not_blank, metavar="FILE_OR_DIR")
@site_options
def backup(config: Config, target: str) -> None:
    """Save the whole site, with its held mail, while the daemon runs.

    In a folder, the file is named by the time. A new name without an extension, such as .zip, is made as a folder.
    """
    with closing(Site.existing(config)) as site:
        path = archive.back_up(site, target)
    say(path)
    if not path.suffix:
        warn(f"{path} is a file, so the backup before was replaced; to keep each one, move it away and run this again")


@database.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path), metavar="FILE_OR_DIR")
@site_options
def restore(config: Config, source: Path) -> None:
    """Fill an empty database, and the store, from a backup.

    Stop the daemon first. From a folder, the newest backup is taken.
    """
    path, contents = archive.restore(config, source)
    say(f"Restored {_describe(contents)} from {path}.")
