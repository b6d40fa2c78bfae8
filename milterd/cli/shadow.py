"""`milterd shadow`."""

import click

from milterd.cli.common import json_option, say, say_json, site_options
from milterd.cli.report import say_figures
from milterd.cli.trace import limit_option, record_fields, say_records
from milterd.config import Config
from milterd.decisions import history
from milterd.decisions.report import read_report
from milterd.mail.addresses import WHOLE_SITE
from milterd.storage.site import Site


@click.command()
@limit_option
@json_option
@site_options
def shadow(config: Config, limit: int, as_json: bool) -> None:
    """List where milterd, in shadow mode, and the current filter disagree."""
    site = Site.existing(config)
    history.hand_over_records(site)
    with site.database.reading() as connection:
        found, records = read_report(connection, 0, WHOLE_SITE).other_filter, history.disagreements(connection, limit)
    if as_json:
        verdicts = {name: getattr(found, name, 0) for name in ("both_spam", "only_milterd", "only_other", "both_ham")}
        say_json(verdicts | {"disagreements": list(map(record_fields, records))})
    elif not found:
        say("No mail has been scored in shadow mode. Set policy.shadow, and list milterd after the current filter.")
    else:
        say_figures("With the other filter", found.figures)
        if records:
            say("Where they disagree, newest first, with what milterd would have done.")
            say_records(records)
        elif not config.policy.shadow:
            say("Disagreements are listed only for mail that came with policy.shadow set.")
