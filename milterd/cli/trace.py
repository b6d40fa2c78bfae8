"""`milterd trace`."""

from collections.abc import Sequence

import click
import msgspec

from milterd.cli.common import json_option, say_json, say_table, site_options
from milterd.config import Config
from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.errors import MilterdError
from milterd.storage.site import Site
from milterd.text import local_time

limit_option = click.option(
    "--limit", type=click.IntRange(1, 1_000_000), default=100, show_default=True, help="The most to list."
)


def open_log(config: Config) -> Site:
    site = Site.existing(config)
    history.hand_over_records(site)
    return site


def record_fields(record: Record) -> dict[str, object]:
    return {"time": record.time, **msgspec.structs.asdict(record)}


def say_records(records: Sequence[Record]) -> None:
    say_table(
        ("time", "reference", "queue ID", "action", "score", "model", "client", "from", "to", "Message-ID"),
        (
            (
                *(local_time(record.time), record.reference, record.queue_id),
                f"{record.action} ({record.reason})" if record.reason else record.action,
                *("-" if record.score is None else record.score, record.model, record.client or "-"),
                *(record.sender or "<>", ",".join(record.recipients), record.message_id),
            )
            for record in records
        ),
    )


@click.command()
@click.argument("term")
@limit_option
@json_option
@site_options
def trace(config: Config, term: str, limit: int, as_json: bool) -> None:
    """Show past decisions, newest first.

    TERM is a whole queue ID, address, Message-ID, or the reference from X-Milterd or a rejection.
    """
    with open_log(config).database.reading() as connection:
        records = history.trace(connection, term, limit)
    if not records:
        raise MilterdError(
            f"no decision of the last {config.decisions.keep_days} days matches {term!r}",
            "give a whole queue ID, address, Message-ID or reference",
        )
    if as_json:
        for record in records:
            say_json(record_fields(record))
    else:
        say_records(records)
