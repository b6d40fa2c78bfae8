"""`milterd web`."""

import sys
from pathlib import Path

import click

from milterd.cli.common import config_option, json_option, say, say_json, site_options, store_option
from milterd.config import Config
from milterd.config_file import load_config
from milterd.errors import MilterdError
from milterd.quarantine.reviewers import Reviewer
from milterd.storage.site import Site
from milterd.system.owner import as_owner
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
    address = parse_host_port(listen or config.web.listen)
    with as_owner(config.store):
        site = Site.existing(config)
        if not (config.web.url or logins.reviewers(site)):  # Recipients need no login.
            raise MilterdError("the review page has no login yet", "create one with `milterd web passwd NAME`")
        start_logging()
        serve(site, address)


def _limits(login: Reviewer) -> str:
    return "" if login.sees_all else f" for {login.scope}"


@web.command()
@click.argument("name")
@click.argument("more", nargs=-1, metavar="")
@click.option(
    "--for", "scope", multiple=True, metavar="RECIPIENT...", help="Limit it to the mail of user@domain or @domain."
)
@site_options
def passwd(config: Config, name: str, more: tuple[str, ...], scope: tuple[str, ...]) -> None:
    """Create a login, or change its password and end its sessions.

    The password is asked for at a terminal, and otherwise read from standard input. Without --for, a new login sees
    all mail, and an existing one keeps its limits.
    """
    if more and not scope:
        raise click.UsageError(f"give one name; to limit it, write `--for {more[0]}`")
    name, scope, site = logins.checked_name(name), scope + more, Site.existing(config)
    if scope:
        Reviewer.limited(name, scope)  # A mistake is refused before the password is asked for.
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        given = sys.stdin.buffer.read(8 * logins.MAX_PASSWORD_CHARACTERS)
        password = given.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    say(f"{name} can now log in{_limits(logins.set_password(site, name, password, scope))}")


@web.command()
@json_option
@site_options
def users(config: Config, as_json: bool) -> None:
    """List the logins, with the recipients that each is limited to."""
    for login in logins.reviewers(Site.existing(config)):
        if as_json:
            say_json({"name": login.name, "for": None if login.sees_all else login.scope.names})
        else:
            say(login.name + _limits(login))


@web.command()
@click.argument("name")
@site_options
def remove(config: Config, name: str) -> None:
    """Remove a login, and end its sessions."""
    name = logins.checked_name(name)
    logins.remove(Site.existing(config), name)
    say(f"{name} can no longer log in")
