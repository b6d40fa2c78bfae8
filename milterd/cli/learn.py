"""`milterd learn`."""

from functools import partial
from pathlib import Path

import click

from milterd.cli.common import json_option, login_name, parse_when, say, say_json, site_options, warn
from milterd.cli.inputs import dovecot_config_option, sources_at
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.corrections import applying, learning
from milterd.samples.reports import Rank, Reporter
from milterd.storage.site import Site
from milterd.text import counted


def _undo(site: Site, name: str, since: float, wait: bool, as_json: bool) -> None:
    labels, rules = applying.undo(site, name, since)
    if as_json:
        say_json({"reporter": name, "withdrawn": labels, "rules_withdrawn": rules})
    else:
        what = counted(labels, "label") + (f" and {counted(rules, 'sender rule')}" if rules else "")
        say(f"Withdrew {what} from {name}." + ("" if labels or rules else " `milterd status` lists the reporters."))
    if labels:
        learning.take_effect(site, wait, warn)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--spam", is_flag=True, help="The messages are spam.")
@click.option("--ham", is_flag=True, help="The messages are good mail.")
@click.option("--forget", is_flag=True, help="Remove the messages from the samples.")
@click.option("--undo", is_flag=True, help="Withdraw --reporter's moves and rules, and what their folders taught.")
@click.option("--reporter", metavar="NAME", help="Label as this user, not as the admin.")
@click.option(
    "--since", metavar="WHEN", callback=parse_when, help="With --undo: only from this date, or this long ago (7d)."
)
@click.option("--attached", is_flag=True, help="Learn the originals attached to each message, not the message itself.")
@click.option("--wait", is_flag=True, help="Return once the model is rebuilt, and show the score before and after.")
@dovecot_config_option
@json_option
@site_options
def learn(
    config: Config,
    paths: tuple[str, ...],
    spam: bool,
    ham: bool,
    forget: bool,
    undo: bool,
    reporter: str | None,
    since: float,
    attached: bool,
    wait: bool,
    dovecot_config: Path | None,
    as_json: bool,
) -> None:
    """Record corrections. A running daemon applies them.

    A PATH is a message file, an mbox, a Maildir, a folder, or - for standard input, which is the default. It may
    also be a reference from `milterd trace`, for mail that is held or that lies in Dovecot.
    """
    if spam + ham + forget + undo != 1:
        raise click.UsageError("give exactly one of --spam, --ham, --forget and --undo")
    if (undo and (reporter is None or paths)) or (since and not undo):
        raise click.UsageError("write `learn --undo --reporter NAME [--since WHEN]`, with no PATH")
    author = Reporter(Rank.ADMIN, login_name()) if reporter is None else Reporter.user(reporter)
    if undo:
        _undo(Site.existing(config), author.name, since, wait, as_json)
        return
    site, reader, is_spam = Site.existing(config) if forget else Site(config), Reader(), None if forget else spam
    sources = sources_at(paths or ["-"], is_spam, config, dovecot_config)
    read = reader.each("Reading", sources, partial(learning.read_corrections, config, author, is_spam, attached))
    for name, effect, scores in learning.learn(site, (each for _, found in read for each in found), wait, warn):
        if as_json:
            result = {"source": name, "label": "forget" if forget else "spam" if spam else "ham"}
            named = dict(zip(("score_before", "score_after"), scores, strict=False))
            say_json({**result, "outcome": effect.label, "rule": effect.rule, "rules": effect.rules, **named})
        else:
            change = "; score {} before, {} after".format(*scores).replace("None", "none") if wait else ""
            say(f"{name}: {effect.told(is_spam)}{change}")
    reader.finish()
