"""What mailboxes decided at delivery, which overrules the milter's outcome for the address that led to them."""

from msgspec.structs import replace

from milterd.decisions.records import Outcome, Record


def joined(one: Record, other: Record) -> Record:
    """Join two records of one message. Its deliveries may reach the database before the milter's decision does."""
    decision = other if one.is_bare else one
    return replace(decision, deliveries=tuple(dict.fromkeys((*one.deliveries, *other.deliveries))))


def final_outcomes(record: Record) -> dict[str, Outcome]:
    """Give the outcome for each recipient and mailbox. An alias has the strictest of those of its mailboxes."""
    outcomes = record.outcome_by_recipient()
    if not record.deliveries:
        return outcomes
    mildest_first = sorted(record.deliveries, key=lambda delivery: delivery.outcome.is_spam)
    outcomes |= {delivery.came_by: delivery.outcome for delivery in mildest_first if delivery.came_by in outcomes}
    return outcomes | {delivery.mailbox: delivery.outcome for delivery in record.deliveries}
