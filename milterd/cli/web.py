"""`milterd web`."""

import sys
from pathlib import Path

import click

from milterd.cli.common import config_option, json_option, say, say_json, site_options, store_option
from milterd.config import Config
from milterd.config_file import load_config
from milterd.errors import MilterdError
from milterd.storage.site import Site
from milterd.system.processes import start_logging
from milterd.system.sockets import parse_host_port
from milterd.web import logins


@click.group(invoke_without_command=True)
@click.option("--listen", metavar="HOST:PORT", help="In place of web.listen [127.0.0.1:9811].")
@config_option
@store_option
@click.pass_context
def web(context: click.Context, listen: str | None, config_path: Path | None, store_path: Path | None) -> None:
    """Serve the review page, or manage its logins."""
    if context.invoked_subcommand:
        if listen or config_path or store_path:
            raise click.UsageError(f"put the options after `{context.invoked_subcommand}`")
        return
    from milterd.web.server import serve

    config = load_config(config_path, store_path)
    address, site = parse_host_port(listen or config.web.listen), Site.existing(config)
    if not logins.names(site):
        raise MilterdError("the review page has no login yet", "create one with `milterd web passwd NAME`")
    start_logging()
    serve(site, address)


@web.command()
@click.argument("name")
@site_options
def passwd(config: Config, name: str) -> None:
    """Create a login, or change its password and end its sessions.

    The password is asked for at a terminal, and otherwise read from standard input.
    """
    name, site = logins.checked_name(name), Site.existing(config)
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        given = sys.stdin.buffer.read(8 * logins.MAX_PASSWORD_CHARACTERS)
        password = given.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    logins.set_password(site, name, password)
    say(f"{name} can now log in")


@web.command()
@json_option
@site_options
def users(config: Config, as_json: bool) -> None:
    """List the logins."""
    for name in logins.names(Site.existing(config)):
        if as_json:
            say_json({"name": name})
        else:
            say(name)


@web.command()
@click.argument("name")
@site_options
def remove(config: Config, name: str) -> None:
    """Remove a login, and end its sessions."""
    name = logins.checked_name(name)
    logins.remove(Site.existing(config), name)
    say(f"{name} can no longer log in")
