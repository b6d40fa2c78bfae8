"""`milterd shadow`."""

import click

from milterd.cli.common import json_option, say, say_json, say_table, site_options
from milterd.cli.trace import limit_option, record_fields, say_records
from milterd.config import Config
from milterd.decisions import history
from milterd.storage.site import Site


@click.command()
@limit_option
@json_option
@site_options
def shadow(config: Config, limit: int, as_json: bool) -> None:
    """Show where milterd, in shadow mode, and the current filter disagree."""
    comparison = history.compare_filters(Site.existing(config), limit)
    both, ours, theirs, neither, records = comparison
    if as_json:
        say_json(comparison._asdict() | {"disagreements": list(map(record_fields, records))})
    elif not both + ours + theirs + neither:
        say("No mail has been scored in shadow mode. Set policy.shadow, and list milterd after the current filter.")
    else:
        say_table(("", "other: spam", "other: ham"), [("milterd: spam", both, ours), ("milterd: ham", theirs, neither)])
        if records:
            say()
            say("Where they disagree, newest first. The action is what milterd would have done.")
            say_records(records)
