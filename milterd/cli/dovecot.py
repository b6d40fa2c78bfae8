"""`milterd dovecot`."""

from pathlib import Path

import click

from milterd.cli.common import config_option, say
from milterd.cli.inputs import dovecot_config_option
from milterd.config_file import find_config
from milterd.dovecot import install as wiring


@click.group()
def dovecot() -> None:
    """Connect this host's Dovecot to milterd."""


@dovecot.command()
@dovecot_config_option
@config_option
def install(dovecot_config: Path | None, config_path: Path | None) -> None:
    """Have Dovecot file tagged mail in Junk, and report users' moves into and out of Junk.

    Run it again after an upgrade of milterd or Dovecot.
    """
    for line in wiring.install(*find_config(config_path, None), dovecot_config):
        say(line)
