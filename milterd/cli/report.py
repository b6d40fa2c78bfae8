"""`milterd report`."""

import time
from dataclasses import replace

import click

from milterd.cli.common import json_option, parse_when, say, say_json, site_options
from milterd.config import Config
from milterd.decisions import history
from milterd.decisions.report import ACTIONS, Report, read_report
from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope
from milterd.senders.aliases import addresses_of
from milterd.storage.site import Site
from milterd.text import counted, local_time


def say_figures(heading: str, figures: dict[str, int]) -> None:
    say(heading)
    for name, number in figures.items():
        say(f"  {name:32}{number:>11,}")
    say()


def _say_report(found: Report) -> None:
    say(f"Mail for {found.scope} since {local_time(found.since)}")
    say_figures(counted(found.messages, "message"), {ACTIONS[name]: number for name, number in found.actions.items()})
    say_figures(f"{found.spam:,} taken for spam, of {found.judged:,} judged", found.spam_by_reason)
    if found.other_filter:
        say_figures("With the other filter", found.other_filter.figures)
    say("Mistakes that people corrected")
    for name, mistakes in (("spam missed", found.missed_spam), ("good mail flagged", found.flagged_good_mail)):
        say(f"  {name:32}{mistakes.messages:>11,}  of {mistakes.of:,} ({mistakes.rate:.2%})")
    say(found.note)


@click.command()
@click.option(
    "--since", default="30d", show_default=True, callback=parse_when, metavar="WHEN", help="A date, or an age."
)
@click.option(
    "--for", "names", multiple=True, metavar="RECIPIENT", help="Only the mail of this user@domain or @domain."
)
@json_option
@site_options
def report(config: Config, since: float, names: tuple[str, ...], as_json: bool) -> None:
    """Show what was filtered, why, and the mistakes that people corrected."""
    site, scope = Site.existing(config), Scope.of(names) if names else WHOLE_SITE
    if since > (now := time.time()):
        raise MilterdError("--since lies in the future", "give a past date, or an age such as 7d")
    history.hand_over_records(site)
    with site.database.reading() as connection:
        aliases = [alias for name in scope.names for alias in addresses_of(connection, name)]
        scope = replace(scope, names=tuple(dict.fromkeys((*scope.names, *aliases))))
        found = read_report(connection, max(since, now - config.decisions.keep_days * 86400), scope)
    (say_json if as_json else _say_report)(found)
