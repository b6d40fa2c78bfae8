"""`milterd trace`."""

from collections.abc import Iterator, Sequence

import click
import msgspec

from milterd.cli.common import json_option, say_json, say_table, site_options
from milterd.config import Config
from milterd.decisions import history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import Outcome, Record
from milterd.errors import MilterdError
from milterd.senders.aliases import addresses_of
from milterd.storage.site import Site
from milterd.text import local_time, printable

limit_option = click.option(
    "--limit", type=click.IntRange(1, 1_000_000), default=100, show_default=True, help="The most to list."
)


def _adjustment_fields(adjustments: Sequence[Adjustment]) -> list[dict[str, object]]:
    return [adjustment._asdict() | {"text": adjustment.sentence} for adjustment in adjustments]


def record_fields(record: Record) -> dict[str, object]:
    outcomes = {
        recipient: {
            "action": outcome.action,
            "reason": outcome.reason,
            "score": outcome.score,
            "adjustments": _adjustment_fields(outcome.adjustments),
        }
        for recipient, outcome in record.final_outcomes().items()
    }
    nested = {"outcomes": outcomes, "adjustments": _adjustment_fields(record.adjustments)}
    fields = msgspec.structs.asdict(record)
    del fields["deliveries"]  # The outcomes have them.
    return {"time": record.time, **fields, **nested}


def _wording(outcome: Outcome) -> str:
    reasons = [outcome.reason] if outcome.reason else []
    for adjustment in outcome.adjustments:
        rule = f" by the rule for {adjustment.sender}" if adjustment.sender else ""
        reasons.append(f"{adjustment.label} {adjustment.change:+.1f}{rule}")
    return f"{outcome.action} ({', '.join(reasons)})" if reasons else outcome.action


def _rows(record: Record) -> Iterator[Sequence[object]]:
    """Yield a row for each outcome that the message had, with the recipients who had it."""
    groups: dict[tuple[str, float | None], list[str]] = {}
    for recipient, outcome in record.final_outcomes().items():
        groups.setdefault((_wording(outcome), outcome.score), []).append(recipient)
    for (wording, score), recipients in (groups or {(_wording(record.overall), record.score): []}).items():
        yield (
            *(local_time(record.time), record.reference, record.queue_id, wording),
            *("-" if score is None else score, record.model, record.client or "-"),
            *(record.sender or "<>", ",".join(recipients), record.message_id),
        )


def say_records(records: Sequence[Record]) -> None:
    say_table(
        ("time", "reference", "queue ID", "action", "score", "model", "client", "from", "to", "Message-ID"),
        (row for record in records for row in _rows(record)),
    )


@click.command()
@click.argument("term")
@limit_option
@json_option
@site_options
def trace(config: Config, term: str, limit: int, as_json: bool) -> None:
    """Show past decisions, newest first, with each recipient's outcome.

    TERM is a whole queue ID, address, @domain, login, client address or Message-ID, or the reference from X-Milterd
    or a rejection. A user's address also finds the mail to each alias from which they have moved a message.
    """
    if term.strip().startswith(("@*", "*@")):
        raise MilterdError("trace takes no wildcard", "give one whole domain, as in @mail.example.com")
    site = Site.existing(config)
    history.hand_over_records(site)
    with site.database.reading() as connection:
        terms = [term, *addresses_of(connection, printable(term))]
        found = {record.reference: record for one in terms for record in history.search(connection, one, limit)}
    records = [found[reference] for reference in sorted(found, reverse=True)[:limit]]
    if not records:
        raise MilterdError(
            f"no decision of the last {config.decisions.keep_days} days matches {term!r}",
            "give a whole queue ID, address, @domain, login, client address, Message-ID or reference",
        )
    if as_json:
        for record in records:
            say_json(record_fields(record))
    else:
        say_records(records)
