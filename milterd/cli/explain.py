"""`milterd explain`."""

from contextlib import suppress
from pathlib import Path

import click

from milterd.bayes.explain import explanation
from milterd.cli.common import json_option, say, say_json, say_table, site_options
from milterd.cli.inputs import dovecot_config_option, sources_at
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.dangers.checks import Checks
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import is_reference, references_in
from milterd.errors import MilterdError
from milterd.mail.envelope import Envelope
from milterd.mail.headers import bare, first_values
from milterd.mail.message import read_outline
from milterd.mail.outline import Outline
from milterd.mailboxes.sources import Source
from milterd.models.generations import Generation, load_current
from milterd.storage.layout import Store


def _reasons(config: Config, name: str, outline: Outline) -> list[Adjustment]:
    """List the reasons that were given when the message came. Without a decision, list the dangers that it shows."""
    if references := [name.lower()] if is_reference(name.lower()) else references_in(outline.headers):
        from milterd.references import decision_of  # It loads the database libraries.
        from milterd.storage.site import Site

        with suppress(MilterdError):
            record = decision_of(Site.existing(config), references[0])
            return list(dict.fromkeys(own for one in (record.overall, *record.outcomes) for own in one.adjustments))
    fields = first_values(outline.headers)
    envelope = Envelope(queue_id="", recipients={bare(fields.get("delivered-to") or fields.get("to", b"")): []})
    return list(Checks(config, Store(config.store)).on_sight(envelope, outline, outline.headers))


def _report(config: Config, generation: Generation, name: str, outline: Outline, top: int, as_json: bool) -> None:
    model, message, tag_at = generation.model, read_outline(outline), config.policy.tag_at
    reasons = _reasons(config, name, outline)
    verdict, evidence, limited_from, notes = explanation(model, message)
    is_spam, prior = model.reports_spam(verdict, tag_at), model.classifier.prior_log_odds
    if as_json:
        facts = {"source": name, "spam": is_spam, **verdict._asdict(), "model": generation.manifest.id}
        facts |= {"gtube": message.gtube, "limited_from": limited_from, "notes": notes}
        facts["adjustments"] = [reason._asdict() | {"text": reason.sentence} for reason in reasons]
        say_json(facts | {"prior": prior, "evidence": [item._asdict() for item in evidence]})
        return
    label = ("spam" if verdict.score >= tag_at else "not spam") + (" by its words" if reasons else "")
    say(f"{name}: {label}, {verdict.score} points, probability {verdict.probability:.4f}")
    if message.gtube:
        say("It holds the GTUBE test string, which gives the highest score whatever follows.")
    for note in notes:
        say(note)
    for reason in reasons:
        say(f"Apart from its words ({reason.label}): {reason.sentence}")
    strongest_for = [item for item in evidence if item.contribution > 0][:top]
    strongest_against = [item for item in evidence if item.contribution < 0][:top]
    rows = [(f"{item.contribution:+8.3f}", "spam", item.where, item.text) for item in strongest_for]
    rows += [(f"{item.contribution:+8.3f}", "ham", item.where, item.text) for item in strongest_against]
    rest = verdict.log_odds - prior - sum(item.contribution for item in strongest_for + strongest_against)
    rows.append((f"{rest:+8.3f}", "", "", f"({len(evidence) - len(rows)} weaker words)"))
    rows.append((f"{prior:+8.3f}", "", "", "(the share of spam in training)"))
    points = f"{limited_from} points, limited to {verdict.score}," if limited_from else f"{verdict.score} points"
    rows.append((f"{verdict.log_odds:+8.3f}", "", "", f"(total: {points} on model {generation.manifest.id})"))
    say()
    say_table(("log-odds", "favours", "where", "evidence"), rows)


@click.command()
@click.argument("path", type=click.Path(), default="-")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Words to show on each side.")
@dovecot_config_option
@json_option
@site_options
def explain(config: Config, path: str, top: int, dovecot_config: Path | None, as_json: bool) -> None:
    """Show the evidence for and against a message being spam.

    PATH is a message file or a mailbox, a reference from `trace`, or - for standard input, which is the default.
    """
    generation = load_current(Store(config.store))
    sources, reader = sources_at([path], config=config, dovecot_config=dovecot_config), Reader()
    for position, outline in reader.each("Reading", sources, Source.outline):
        if position and not as_json:
            say()
        _report(config, generation, sources[position].name, outline, top, as_json)
    reader.finish()
