"""`milterd shadow`."""

from collections import Counter

import click

from milterd.cli.common import json_option, say, say_json, say_table, site_options
from milterd.cli.trace import limit_option, open_log, record_fields, say_records
from milterd.config import Config
from milterd.decisions import history


@click.command()
@limit_option
@json_option
@site_options
def shadow(config: Config, limit: int, as_json: bool) -> None:
    """Show where milterd, in shadow mode, and the current filter disagree."""
    with open_log(config).database.reading() as connection:
        hours, records = history.hourly_counts(connection), history.disagreements(connection, limit)
    totals: Counter[tuple[bool, str]] = Counter()
    for hour in hours:
        totals[hour.action != "pass", hour.other_filter] += hour.messages
    both, ours, theirs, neither = (
        totals[flagged, other] for flagged, other in ((True, "spam"), (True, "ham"), (False, "spam"), (False, "ham"))
    )
    if as_json:
        counts = {"both_spam": both, "only_milterd": ours, "only_other": theirs, "both_ham": neither}
        say_json(counts | {"disagreements": list(map(record_fields, records))})
    elif not both + ours + theirs + neither:
        say("No mail has been scored in shadow mode. Set policy.shadow, and list milterd after the current filter.")
    else:
        say_table(("", "other: spam", "other: ham"), [("milterd: spam", both, ours), ("milterd: ham", theirs, neither)])
        if records:
            say()
            say("Where they disagree, newest first. The action is what milterd would have done.")
            say_records(records)
