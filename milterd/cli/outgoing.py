"""`milterd outgoing`."""

import time

import click

from milterd.cli.common import json_option, login_name, not_blank, say, say_json, say_table, site_options
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.outgoing import sharing
from milterd.outgoing.tally import DAY, HOUR, login_named
from milterd.storage.site import Site

login_argument = click.argument("login", callback=lambda *given: login_named(not_blank(*given)))


@click.group()
def outgoing() -> None:
    """See who sends how much, and stop or resume a login. A client without a login goes by its address."""


@outgoing.command("list")
@json_option
@site_options
def list_logins(config: Config, as_json: bool) -> None:
    """List who is stopped, and how many outside recipients each login has written to."""
    now = time.time()
    rows = [
        {
            "login": tally.login,
            "last_hour": tally.sent_since(now - HOUR).recipients,
            "last_day": tally.sent_since(now - DAY).recipients,
            "spam_last_hour": tally.sent_since(now - HOUR).spammed,
            "stopped": tally.switch.is_stopped,
            "state": tally.describe(now),
        }
        for tally in sharing.tallies(Site.existing(config))
    ]
    if as_json:
        for row in rows:
            say_json(row)
    elif rows:
        shown = ([value for name, value in row.items() if name != "stopped"] for row in rows)
        say_table(("login", "last hour", "last day", "spam, last hour", "state"), shown)
    else:
        say("Nobody has sent mail in the last day, and nobody is stopped.")


@outgoing.command()
@login_argument
@site_options
def stop(config: Config, login: str) -> None:
    """Defer all further mail of LOGIN, until `resume`."""
    before = sharing.switch(Site.existing(config), login, stop=True, by=login_name())
    say(f"Stopped {login}. Its mail is deferred until `milterd outgoing resume`; what is already queued is not.")
    if not (before.volume or before.switch.is_stopped):
        say("It has sent nothing lately. Check with `milterd outgoing list` that the mail server spells it that way.")


@outgoing.command()
@login_argument
@site_options
def resume(config: Config, login: str) -> None:
    """Let LOGIN send again, with a clean slate."""
    before = sharing.switch(Site.existing(config), login, stop=False, by=login_name())
    if not before.is_held_up(time.time()):
        raise MilterdError(f"{login} is not stopped", "`milterd outgoing list` shows who is")
    say(f"Resumed {login}.")
